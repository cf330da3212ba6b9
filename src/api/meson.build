api_sources = files(
  'api_versions.c',
  'calls.c',
  'create_topics.c',
  'delete_topics.c',
  'fetch.c',
  'fetch_wait.c',
  'find_coordinator.c',
  'handlers.c',
  'init_producer_id.c',
  'list_offsets.c',
  'metadata.c',
  'offset_for_leader_epoch.c',
  'produce.c',
  'reply.c',
  'request.c',
  'topic_rules.c',
)
api_needs = [broker_dep]
api_dep = declare_dependency(
  dependencies: api_needs,
  link_with: static_library('api', api_sources, dependencies: api_needs),
)
