cluster_needs = [direct_dep]
cluster_dep = declare_dependency(
  dependencies: cluster_needs,
  link_with: static_library(
    'cluster',
    files('balance.c', 'change.c', 'command.c', 'describe.c', 'survey.c'),
    include_directories: include_directories('..'),
    dependencies: cluster_needs,
  ),
)
