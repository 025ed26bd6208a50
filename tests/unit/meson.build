cmocka = dependency('cmocka')

# Tests in the suite "threads" also run under ThreadSanitizer.
subdir('common')
subdir('util')
subdir('guestmem')
subdir('image')
subdir('halite')
subdir('migrate-mig')
subdir('vic')
subdir('virt')
