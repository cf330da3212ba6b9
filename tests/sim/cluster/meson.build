simulated_cluster = static_library(
  'simulated_cluster',
  files(
    'audit.c',
    'client.c',
    'corruption.c',
    'etcd.c',
    'health_faults.c',
    'host.c',
    'invariants.c',
    'ledger.c',
    'network.c',
    'operator.c',
    'producer.c',
    'random_faults.c',
    'readers.c',
    'script.c',
    'single_faults.c',
    'txn_producer.c',
    'txn_workload.c',
    'world.c',
  ),
  dependencies: [api_dep, simulator_dep],
)
simulated_cluster_dep = declare_dependency(
  link_with: simulated_cluster,
  dependencies: [api_dep, cmocka, simulator_dep],
)

cluster_simulation = executable('test_cluster', 'test_cluster.c', dependencies: simulated_cluster_dep)
test('cluster', cluster_simulation, suite: 'simulated', timeout: 600)

cluster_scenarios = executable(
  'test_scenarios',
  'test_scenarios.c',
  dependencies: simulated_cluster_dep,
)
test('cluster scenarios', cluster_scenarios, suite: 'simulated', timeout: 300)
