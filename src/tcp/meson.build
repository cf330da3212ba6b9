tcp_sources = files(
  'arp.c',
  'arrival.c',
  'backlog.c',
  'cookie.c',
  'cubic.c',
  'flights.c',
  'icmp.c',
  'inbox.c',
  'ip.c',
  'opening.c',
  'output.c',
  'recovery.c',
  'segment.c',
  'stack.c',
  'sum.c',
  'tcb.c',
)
tcp_needs = [base_dep, compiler.find_library('m')]
tcp_dep = declare_dependency(
  dependencies: tcp_needs,
  link_with: static_library('tcp', tcp_sources, dependencies: tcp_needs),
)
