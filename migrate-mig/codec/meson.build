hmig_sources += files(
  'batch.c',
  'compressor.c',
  'decoder.c',
  'delta.c',
  'encoder.c',
  'fingerprint.c',
  'history-matcher.c',
  'history.c',
  'match-finder.c',
  'reference-matcher.c',
  'stride.c',
)
