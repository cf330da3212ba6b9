tcp_sources = files(
  'arp.c',
  'cookie.c',
  'cubic.c',
  'handshake.c',
  'icmp.c',
  'inet_sum.c',
  'input.c',
  'ip.c',
  'output.c',
  'receiver.c',
  'recovery.c',
  'scoreboard.c',
  'segment.c',
  'send_buffer.c',
  'stack.c',
  'tcb.c',
)
tcp_needs = [base_dep, compiler.find_library('m')]
tcp_dep = declare_dependency(
  dependencies: tcp_needs,
  link_with: static_library('tcp', tcp_sources, dependencies: tcp_needs),
)
