halite_sources = files(
  'access-trace.c',
  'hugepage.c',
  'userfault.c',
  'vcpu-resolver.c',
)
subdir('restore')
subdir('save')

halite_deps = [
  image_dep,
]
halite_lib = static_library('halite', halite_sources, [save_trace_hooks, restore_trace_hooks],
  override_options: library_options, dependencies: halite_deps)
halite_dep = declare_dependency(link_with: halite_lib, dependencies: halite_deps,
  sources: [save_trace_hooks, restore_trace_hooks])
