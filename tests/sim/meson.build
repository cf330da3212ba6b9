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

test(
  'storage',
  executable('test_storage', 'test_storage.c', dependencies: [cmocka, simulator_dep]),
  timeout: 300,
)
