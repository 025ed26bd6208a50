halite_sources += files(
  'background-install.c',
  'block-cache.c',
  'block-read.c',
  'hugepage-collapse.c',
  'lazy-load.c',
  'page-fault.c',
  'page-install.c',
  'read-ahead.c',
)
restore_trace_hooks = custom_target(input: 'trace-events', output: 'trace-hooks.h',
                                command: trace_hooks_command, capture: true)
