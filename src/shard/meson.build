shard_needs = [base_dep]
shard_dep = declare_dependency(
  dependencies: shard_needs,
  link_with: static_library(
    'shard',
    files('loop.c', 'mailbox.c', 'scheduler.c'),
    dependencies: shard_needs,
  ),
)
