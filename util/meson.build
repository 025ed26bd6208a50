# QEMU's build compiles the libraries too, and defaults to gnu11.
library_options = {'c_std': 'gnu23'}

trace_hooks_generator = find_program('generate-trace-hooks.py')
trace_hooks_command = [trace_hooks_generator, '@INPUT@']
util_trace_hooks = custom_target(input: 'trace-events', output: 'trace-hooks.h',
                                command: trace_hooks_command, capture: true)

halite_util_deps = [
  glib,
  dependency('liburcu-cds'),
  dependency('threads'),
]
halite_util_lib = static_library('halite-util', files(
  'budget.c',
  'buffer.c',
  'cgroup.c',
  'cpu-contention.c',
  'cpu-count.c',
  'error.c',
  'headroom.c',
  'queue.c',
  'thread.c',
), [util_trace_hooks],
  include_directories: '..',
  override_options: library_options, dependencies: halite_util_deps)
halite_util_dep = declare_dependency(link_with: halite_util_lib, include_directories: '..',
  dependencies: halite_util_deps,
  sources: [util_trace_hooks])
