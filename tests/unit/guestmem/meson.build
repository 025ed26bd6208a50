foreach name : ['free-pages', 'page-order']
  test('guestmem-' + name,
       executable('test-' + name, 'test-' + name + '.c', 'guest.c',
                  dependencies: [guestmem_dep, cmocka]))
endforeach
