simulator_dep = declare_dependency(
  include_directories: '.',
  dependencies: storage_dep,
  link_with: static_library(
    'simulator',
    files(
      'compaction_model.c',
      'disk.c',
      'harness.c',
      'history.c',
      'machine.c',
      'media.c',
      'scenario.c',
    ),
    dependencies: storage_dep,
    build_by_default: false,
  ),
)

simulations = [
  'cold_reads',
  'compaction',
  'crash_points',
  'deletion',
  'lookup_cost',
  'storage',
  'swap_points',
]

foreach name : simulations
  program = executable(
    'test_' + name,
    ['test_' + name + '.c', 'fixture.c'],
    dependencies: [cmocka, simulator_dep],
  )
  test(name, program, suite: 'simulated', timeout: 300)
endforeach

subdir('cluster')
subdir('tcp')
