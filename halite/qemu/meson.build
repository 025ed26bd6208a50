system_ss.add(files(
  'channel.c',
  'interlock.c',
  'live-save.c',
  'load-state.c',
  'main-loop.c',
  'monitor.c',
  'part-channel.c',
  'ram.c',
  'report.c',
  'restore.c',
  'save-options.c',
  'save.c',
  'write-tracking.c',
), halite_dep)

foreach directory : ['include/util', 'image', 'halite/restore', 'halite/save']
  system_ss.add(custom_target(
    input: meson.project_source_root() / directory / 'trace-events',
    output: 'trace-hooks-' + directory.underscorify() + '.c', capture: true,
    command: [trace_hooks_command, '--qemu-group', directory.underscorify()]))
endforeach
