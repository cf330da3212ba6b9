cmocka = dependency('cmocka', required: get_option('tests'), disabler: true)

subdir('sim')
subdir('unit')
subdir('fuzz')
