broker_sources = files(
  'broadcast.c',
  'broker.c',
  'control.c',
  'identity.c',
  'partition.c',
  'shard.c',
  'stop.c',
  'topics.c',
)
broker_needs = [metadata_dep, net_dep, protocol_dep, storage_dep]
broker_dep = declare_dependency(
  dependencies: broker_needs,
  link_with: static_library('broker', broker_sources, dependencies: broker_needs),
)
