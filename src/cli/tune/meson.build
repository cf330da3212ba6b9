tune_needs = [tools_dep]
tune_dep = declare_dependency(
  dependencies: tune_needs,
  link_with: static_library(
    'tune',
    files('command.c', 'layout.c', 'probe.c', 'trial.c', 'verdict.c'),
    include_directories: include_directories('..', '../../config'),
    dependencies: tune_needs,
  ),
)
