executable('halite', files(
  'convert.c',
  'image.c',
  'main.c',
  'outfile.c',
  'repack.c',
  'report.c',
), c_args: '-DHALITE_RELEASE="@0@"'.format(meson.project_version()),
   dependencies: [halite_dep, dependency('json-glib-1.0')])
