image_trace_hooks = custom_target(input: 'trace-events', output: 'trace-hooks.h',
                                command: trace_hooks_command, capture: true)

image_deps = [
  guestmem_dep,
  dependency('liblz4'),
  dependency('libzstd'),
  dependency('zlib'),
]
image_lib = static_library('image', files(
  'batch.c',
  'block.c',
  'codec.c',
  'dedup.c',
  'dictionary.c',
  'eager-load.c',
  'format.c',
  'index-builder.c',
  'index-decode.c',
  'index-segment.c',
  'index.c',
  'layout.c',
  'libvirt-header.c',
  'machine-state.c',
  'output.c',
  'page-map.c',
  'page-order.c',
  'part.c',
  'read-lease.c',
  'reader.c',
  'record-writer.c',
  'repack.c',
  'scan.c',
  'source.c',
  'writer.c',
), [image_trace_hooks],
  override_options: library_options, dependencies: image_deps)
image_dep = declare_dependency(link_with: image_lib, dependencies: image_deps,
  sources: [image_trace_hooks])
