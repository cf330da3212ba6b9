client_sources = files('caller.c', 'connection.c', 'outbox.c')
client_needs = [net_dep, protocol_dep, record_dep]
client_dep = declare_dependency(
  dependencies: client_needs,
  link_with: static_library('client', client_sources, dependencies: client_needs),
)
