broker_sources = files(
  'broadcast.c',
  'broker.c',
  'control.c',
  'coordinator.c',
  'deletion.c',
  'identity.c',
  'offsets_loader.c',
  'offsets_writer.c',
  'partition.c',
  'revision.c',
  'shard.c',
  'stop.c',
  'topic_work.c',
)
broker_needs = [group_dep, net_dep, storage_dep]
broker_dep = declare_dependency(
  dependencies: broker_needs,
  link_with: static_library('broker', broker_sources, dependencies: broker_needs),
)
