admin_sources = files('exposition.c', 'http.c', 'metrics.c', 'partition_metrics.c', 'scrape.c')
admin_needs = [broker_dep, dependency('libmicrohttpd')]
admin_dep = declare_dependency(
  dependencies: admin_needs,
  link_with: static_library('admin', admin_sources, dependencies: admin_needs),
)
