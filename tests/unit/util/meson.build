test('util-budget',
     executable('test-budget', 'test-budget.c',
                dependencies: [halite_util_dep, cmocka]))
