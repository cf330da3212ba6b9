replica_sources = files('follower.c', 'leader.c')
replica_needs = [metadata_dep, protocol_dep, record_dep]
replica_dep = declare_dependency(
  dependencies: replica_needs,
  link_with: static_library('replica', replica_sources, dependencies: replica_needs),
)
