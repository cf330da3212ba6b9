net_sources = files(
  'acceptor.c',
  'address.c',
  'connection.c',
  'intake.c',
  'peer.c',
  'server.c',
)
net_needs = [shard_dep]
net_dep = declare_dependency(
  dependencies: net_needs,
  link_with: static_library('net', net_sources, dependencies: net_needs),
)
