net_needs = [shard_dep]
net_dep = declare_dependency(
  dependencies: net_needs,
  link_with: static_library('net', files('address.c'), dependencies: net_needs),
)
