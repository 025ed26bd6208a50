hmig_sources += files(
  'catalog.c',
  'reference.c',
)
