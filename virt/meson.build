virt_deps = [halite_common_dep, halite_dep, dependency('libxml-2.0')]
virt_lib = static_library('virt-support', files(
  'apparmor.c',
  'edit.c',
  'paths.c',
  'save-file.c',
  'settings.c',
  'xml.c',
), override_options: library_options, dependencies: virt_deps)
virt_dep = declare_dependency(link_with: virt_lib, dependencies: virt_deps)

executable('halite-hook', files('hook.c', 'image-broker.c', 'lease.c'),
           dependencies: [virt_dep, dependency('gio-unix-2.0')])
