client_sources = files('connection.c', 'coordinator.c', 'request_buffer.c', 'sync_client.c', 'topic.c')
client_needs = [net_dep, protocol_dep, record_dep]
client_dep = declare_dependency(
  dependencies: client_needs,
  link_with: static_library('client', client_sources, dependencies: client_needs),
)
