foreach name : ['adaptive', 'coalescer', 'paper']
  test('vic-' + name,
       executable('test-' + name, 'test-' + name + '.c',
                  dependencies: [vic_dep, cmocka]))
endforeach
