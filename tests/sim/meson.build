simulator_dep = declare_dependency(
  include_directories: '.',
  dependencies: storage_dep,
  link_with: static_library(
    'simulator',
    files('disk.c', 'history.c', 'machine.c', 'media.c', 'rig.c', 'scenario.c', 'survivors.c'),
    dependencies: storage_dep,
    build_by_default: false,
  ),
)

foreach name : ['compaction', 'crash_points', 'deletion', 'lookup_cost', 'storage', 'swap_points']
  program = executable(
    'test_' + name,
    ['test_' + name + '.c', 'story.c'],
    dependencies: [cmocka, simulator_dep],
  )
  test(name, program, suite: 'simulated', timeout: 300)
endforeach

subdir('cluster')
subdir('tcp')
