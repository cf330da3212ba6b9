net_sources = files(
  'acceptor.c',
  'address.c',
  'connection.c',
  'dial.c',
  'hosts.c',
  'intake.c',
  'pace.c',
  'peer.c',
  'reservation.c',
  'server.c',
  'shard_budget.c',
  'tls_problem.c',
  'tls_stream.c',
  'transfer.c',
)
net_needs = [protocol_dep, security_dep, loop_dep]
net_dep = declare_dependency(
  dependencies: net_needs,
  link_with: static_library('net', net_sources, dependencies: net_needs),
)
