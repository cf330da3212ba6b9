metadata_sources = files(
  'catalog.c',
  'image.c',
  'sqlite_store.c',
)
metadata_needs = [config_dep, dependency('sqlite3'), dependency('jansson')]
metadata_dep = declare_dependency(
  dependencies: metadata_needs,
  link_with: static_library('metadata', metadata_sources, dependencies: metadata_needs),
)
