fuzz_targets = {
  'image': [files('../unit/image/fixture.c'), halite_dep],
  'mig-batch': [files('../unit/migrate-mig/fixture.c'), hmig_dep],
  'mig-replies': [files('../unit/migrate-mig/fixture.c'), hmig_dep],
  'mig-stream': [files('../unit/migrate-mig/fixture.c'), hmig_dep],
  'save-file': [[], virt_dep],
  'settings': [[], virt_dep],
  'page-tables': [files('../unit/guestmem/guest.c'), guestmem_dep],
  'vmcoreinfo': [files('../unit/guestmem/guest.c'), guestmem_dep],
}

# Only clang can link them.  Elsewhere they are here for the linter.
fuzzers = []
foreach name, parts : fuzz_targets
  fuzzers += executable('fuzz-' + name, name + '.c', 'seeds.c', parts[0],
                        dependencies: [parts[1], cmocka],
                        link_args: '-fsanitize=fuzzer',
                        build_by_default: false)
endforeach
alias_target('fuzzers', fuzzers)
