block_ss.add(files('io-log.c'))
system_ss.add(files(
  'channel.c',
  'disk.c',
  'file-io.c',
  'handshake.c',
  'image.c',
  'io-log-init.c',
  'link-probe.c',
  'load.c',
  'monitor.c',
  'options.c',
  'outgoing.c',
  'page-selector.c',
  'precopy.c',
  'ram-map.c',
  'reference-read.c',
  'reference-search.c',
  'reference-set.c',
  'statistics.c',
  'switchover.c',
  'watchdog.c',
  'workers.c',
), halite_dep, hmig_dep)

system_ss.add(custom_target(
  input: '../trace-events', output: 'trace-hooks-migrate_mig.c', capture: true,
  command: [trace_hooks_command, '--qemu-group', 'migrate_mig']))
