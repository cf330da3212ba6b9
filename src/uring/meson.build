uring_sources = files(
  'disk.c',
  'gather.c',
  'mapping.c',
  'ring.c',
  'send.c',
  'socket.c',
  'thread.c',
)
uring_needs = [net_dep, dependency('liburing', version: '>=2.3')]
uring_dep = declare_dependency(
  dependencies: uring_needs,
  link_with: static_library('uring', uring_sources, dependencies: uring_needs),
)
