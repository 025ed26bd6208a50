vic_lib = static_library('vic', files(
  'adaptive.c',
  'coalescer.c',
  'paper.c',
), include_directories: '..',
  override_options: {'c_std': 'gnu23'}, dependencies: glib)
vic_dep = declare_dependency(link_with: vic_lib, include_directories: '..',
                             dependencies: glib)
