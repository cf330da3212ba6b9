metadata_sources = files(
  'catalog.c',
  'entries.c',
  'etcd_store.c',
  'gateway.c',
  'gateway_http.c',
  'image.c',
  'image_change.c',
  'migration.c',
  'partition_state.c',
  'restore_entries.c',
  'restoring.c',
  'roster.c',
  'rule_entries.c',
  'sqlite_store.c',
  'store.c',
  'store_batch.c',
  'topic_entries.c',
)
metadata_needs = [
  security_dep,
  dependency('jansson'),
  dependency('libcurl', version: '>=7.87'),
  dependency('libsodium'),
  dependency('sqlite3'),
]
metadata_dep = declare_dependency(
  dependencies: metadata_needs,
  link_with: static_library('metadata', metadata_sources, dependencies: metadata_needs),
)
