load_sources = files(
  'ack_history.c',
  'batches.c',
  'check.c',
  'committer.c',
  'consumer.c',
  'groups.c',
  'histogram.c',
  'load.c',
  'payload.c',
  'producer.c',
  'topic.c',
  'worker.c',
)
load_needs = [client_dep]
load_dep = declare_dependency(
  dependencies: load_needs,
  link_with: static_library('load', load_sources, dependencies: load_needs),
)
