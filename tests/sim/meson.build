simulator_dep = declare_dependency(
  include_directories: '.',
  dependencies: storage_dep,
  link_with: static_library(
    'simulator',
    files('disk.c', 'history.c', 'machine.c', 'media.c', 'rig.c', 'scenario.c'),
    dependencies: storage_dep,
    build_by_default: false,
  ),
)

foreach name : ['crash_points', 'lookup_cost', 'storage']
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka, simulator_dep])
  test(name, program, timeout: 300)
endforeach
