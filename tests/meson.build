cmocka = dependency('cmocka', required: get_option('tests'), disabler: true)

subdir('unit')
subdir('fuzz')
subdir('sim')
