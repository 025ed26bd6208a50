foreach name : ['lazy-load', 'live-save']
  test('halite-' + name,
       executable('test-' + name, 'test-' + name + '.c', 'vcpus.c',
                  link_with: image_fixture, dependencies: [halite_dep, cmocka]),
       suite: 'threads', timeout: 300)
endforeach
