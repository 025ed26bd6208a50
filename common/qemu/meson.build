# QEMU's build reads this directory before the libraries, and never reads
# ../meson.build, so it compiles the parameter table directly.
system_ss.add(files(
  '../parameters.c',
  'monitor.c',
  'properties.c',
))
