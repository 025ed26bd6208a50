# The libraries, the CLI and the unit tests.  QEMU's build reads the same
# library directories through links in its tree.
project('halite', 'c', version: '0.1.0', license: 'GPL-2.0-or-later',
        meson_version: '>=1.5',
        default_options: ['c_std=gnu23', 'warning_level=2',
                          'buildtype=debugoptimized'])

# clang is for the fuzzers.
cc = meson.get_compiler('c')
minimum_versions = {'gcc': '16', 'clang': '22'}
if (cc.get_id() not in minimum_versions or
    cc.version().version_compare('<' + minimum_versions[cc.get_id()]))
  error('GCC 16 or clang 22 is required, found', cc.get_id(), cc.version())
endif

# QEMU's own warnings, so that both builds agree.
add_project_arguments('-D_GNU_SOURCE', '-Wno-unused-parameter',
                      '-Wno-sign-compare', '-Wno-missing-field-initializers',
                      '-Wmissing-prototypes', '-Wshadow', '-Wvla',
                      '-Wwrite-strings', '-Wformat=2', language: 'c')

glib = dependency('glib-2.0')

subdir('common')
subdir('util')
subdir('guestmem')
subdir('image')
subdir('halite')
subdir('vic')
subdir('migrate-mig')
subdir('virt')
subdir('cli')
subdir('tests/unit')
subdir('tests/fuzz')

foreach name : ['flaky-disk', 'io-fault']
  shared_module(name, 'tests/system' / name + '.c', name_prefix: '',
                dependencies: glib)
endforeach
