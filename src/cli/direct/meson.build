# The subcommands that need requests which librdkafka lacks, and so make them themselves.
direct_needs = [load_dep, tools_dep, uring_dep]
direct_dep = declare_dependency(
  dependencies: direct_needs,
  link_with: static_library(
    'direct',
    files(
      'acls.c',
      'acls_plan.c',
      'configs.c',
      'configs_alter.c',
      'identity.c',
      'quotas.c',
      'session.c',
      'top.c',
      'top_sample.c',
      'users.c',
    ),
    include_directories: include_directories('..', '../../config'),
    dependencies: direct_needs,
  ),
)
