cluster_simulation = executable(
  'test_cluster',
  files(
    'audit.c',
    'client.c',
    'dealer.c',
    'deals.c',
    'etcd.c',
    'host.c',
    'ledger.c',
    'network.c',
    'operator.c',
    'producer.c',
    'readers.c',
    'rot.c',
    'test_cluster.c',
    'trouble.c',
    'watchdog.c',
    'world.c',
  ),
  include_directories: '../../../src',
  dependencies: [api_dep, cmocka, simulator_dep],
)
test('cluster', cluster_simulation, suite: 'simulated', timeout: 600)
