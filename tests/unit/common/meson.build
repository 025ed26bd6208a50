test('common-parameters',
     executable('test-parameters', 'test-parameters.c',
                dependencies: [halite_common_dep, halite_dep, hmig_dep, cmocka]))

test('common-parameter-sources',
     executable('test-parameter-sources', 'test-parameter-sources.c',
                dependencies: [halite_common_dep, cmocka]),
     workdir: meson.project_source_root())
