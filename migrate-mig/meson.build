hmig_sources = files(
  'format.c',
  'hugepage-buffer.c',
)
subdir('codec')
subdir('references')
subdir('transport')
hmig_trace_hooks = custom_target(input: 'trace-events', output: 'trace-hooks.h',
                                command: trace_hooks_command, capture: true)

hmig_deps = [
  guestmem_dep,
  dependency('liblzma'),
  dependency('libzstd'),
  dependency('nettle'),
]
hmig_lib = static_library('hmig', hmig_sources, [hmig_trace_hooks],
  override_options: library_options, dependencies: hmig_deps)
hmig_dep = declare_dependency(link_with: hmig_lib, dependencies: hmig_deps,
  sources: [hmig_trace_hooks])
