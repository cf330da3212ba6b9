tcp_peer_dep = declare_dependency(
  include_directories: ['.', '..'],
  dependencies: tcp_dep,
  link_with: static_library(
    'tcp_peer',
    files('packets.c', 'invariants.c'),
    dependencies: tcp_dep,
    build_by_default: false,
  ),
)

foreach name, sources : {
  'ip': ['script.c'],
  'opening': ['script.c'],
  'receiving': ['script.c'],
  'sending': ['script.c'],
  'closing': ['script.c'],
  'seeds': ['path.c'],
}
  program = executable(
    'test_tcp_' + name,
    ['test_' + name + '.c', sources],
    dependencies: [cmocka, tcp_peer_dep],
  )
  test('tcp_' + name, program, suite: 'simulated', timeout: 300)
endforeach
