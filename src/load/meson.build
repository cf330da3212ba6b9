load_sources = files(
  'ack_history.c',
  'batches.c',
  'check.c',
  'committer.c',
  'consumer.c',
  'failover.c',
  'groups.c',
  'histogram.c',
  'load.c',
  'payload.c',
  'producer.c',
  'series.c',
  'topic.c',
  'worker.c',
)
load_needs = [client_dep, compiler.find_library('m')]
load_dep = declare_dependency(
  dependencies: load_needs,
  link_with: static_library('load', load_sources, dependencies: load_needs),
)
