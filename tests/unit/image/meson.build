image_fixture = static_library('image-fixture', 'fixture.c',
                               dependencies: [halite_dep, cmocka])
foreach name, suite : {'image': 'threads', 'index': [], 'part': [],
                       'pipeline': 'threads', 'reader': []}
  test('image-' + name,
       executable('test-' + name, 'test-' + name + '.c',
                  link_with: image_fixture, dependencies: [halite_dep, cmocka]),
       suite: suite, timeout: 300)
endforeach
