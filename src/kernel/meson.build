kernel_sources = files(
  'backend.c',
  'epoll/disk.c',
  'epoll/pool.c',
  'epoll/reactor.c',
  'epoll/socket.c',
  'files.c',
  'gather.c',
  'mapping.c',
  'socket.c',
  'thread.c',
  'uring/disk.c',
  'uring/ring.c',
  'uring/send.c',
  'uring/socket.c',
)
kernel_needs = [net_dep, dependency('liburing', version: '>=2.3')]
kernel_dep = declare_dependency(
  dependencies: kernel_needs,
  link_with: static_library('kernel', kernel_sources, dependencies: kernel_needs),
)
