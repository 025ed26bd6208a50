guestmem_deps = [
  halite_util_dep,
  dependency('libxxhash'),
]
guestmem_lib = static_library('guestmem', files(
  'address-spaces.c',
  'frame-set.c',
  'free-page-policy.c',
  'free-pages.c',
  'guest.c',
  'host-memory.c',
  'ksm.c',
  'linux-kernel.c',
  'page-order.c',
  'page-tables.c',
  'page-types.c',
  'ram-map.c',
  'vmcoreinfo.c',
),
  override_options: library_options, dependencies: guestmem_deps)
guestmem_dep = declare_dependency(link_with: guestmem_lib, dependencies: guestmem_deps)
