hmig_fixture = static_library('mig-fixture', 'fixture.c', dependencies: [hmig_dep, cmocka])
foreach name, suite : {'damage': [], 'memory': [], 'rate-control': [],
                       'round-trip': 'threads'}
  test('mig-' + name,
       executable('test-' + name, 'test-' + name + '.c', link_with: hmig_fixture,
                  dependencies: [hmig_dep, cmocka]),
       suite: suite, timeout: 300)
endforeach

# The system tests compile these themselves; here they get warnings and lint.
foreach name : ['clock', 'rekey', 'stall']
  shared_module('preload-' + name, 'preload-' + name + '.c',
                dependencies: [glib, dependency('gnutls')])
endforeach
