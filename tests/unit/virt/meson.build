test('virt-settings',
     executable('test-settings', 'test-settings.c', dependencies: [virt_dep, cmocka]))
