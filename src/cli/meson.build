subdir('tools')
subdir('cluster')

millrace = executable(
  'millrace',
  files('bench.c', 'bench_options.c', 'bench_report.c', 'host.c', 'main.c', 'serve.c', 'threads.c'),
  dependencies: [api_dep, cluster_dep, load_dep, tools_dep, uring_dep, dependency('jansson')],
  install: true,
)
