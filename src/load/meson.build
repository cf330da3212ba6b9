load_sources = files(
  'batches.c',
  'caller.c',
  'check.c',
  'committer.c',
  'consumer.c',
  'groups.c',
  'histogram.c',
  'ledger.c',
  'link.c',
  'load.c',
  'outbox.c',
  'payload.c',
  'producer.c',
  'topic.c',
  'worker.c',
)
load_needs = [net_dep, protocol_dep, record_dep]
load_dep = declare_dependency(
  dependencies: load_needs,
  link_with: static_library('load', load_sources, dependencies: load_needs),
)
