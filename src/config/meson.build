config_dep = declare_dependency(
  dependencies: base_dep,
  link_with: static_library(
    'config',
    files(
      'cluster.c',
      'config.c',
      'dpdk.c',
      'edit.c',
      'environment.c',
      'folders.c',
      'jaas.c',
      'listeners.c',
      'live.c',
      'loader.c',
      'machine.c',
      'memory_split.c',
      'overrides.c',
      'properties.c',
      'providers.c',
      'report.c',
      'security.c',
      'settings.c',
      'shards.c',
      'spelling.c',
      'unserved.c',
      'unused_keys.c',
      'value.c',
    ),
    dependencies: base_dep,
  ),
)

# The reference in docs/settings.md comes from the tables here.
settings_reference = executable('reference', 'reference.c', dependencies: config_dep, build_by_default: false)
settings_page = meson.project_source_root() / 'docs/settings.md'
run_target(
  'settings-page',
  command: ['sh', '-ec', '"$0" < "$1" > "$1.new"; mv "$1.new" "$1"', settings_reference, settings_page],
)
test(
  'settings_page_is_current',
  find_program('sh'),
  args: ['-c', '"$0" < "$1" | diff -u "$1" -', settings_reference, settings_page],
)
