hmig_sources += files(
  'ack-tracker.c',
  'compression-pool.c',
  'flow-control.c',
  'frame-pool.c',
  'level-control.c',
  'limits.c',
  'link-estimator.c',
  'receiver.c',
  'sender.c',
)
