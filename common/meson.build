halite_common_lib = static_library('halite-common', files('parameters.c'),
  include_directories: '..', dependencies: glib)
halite_common_dep = declare_dependency(link_with: halite_common_lib,
  include_directories: '..', dependencies: glib)
