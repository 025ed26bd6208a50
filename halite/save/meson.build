halite_sources += files(
  'cow-snapshot-chunk.c',
  'cow-snapshot-protect.c',
  'cow-snapshot-remap.c',
  'cow-snapshot.c',
  'live-save.c',
  'save.c',
)
save_trace_hooks = custom_target(input: 'trace-events', output: 'trace-hooks.h',
                                command: trace_hooks_command, capture: true)
