dpdk_sources = files(
  'dpdk.c',
  'handover.c',
  'network.c',
  'queue.c',
  'report.c',
  'stream.c',
)
dpdk_needs = [net_dep, tcp_dep, dependency('dl')]
dpdk_dep = declare_dependency(
  dependencies: dpdk_needs,
  link_with: static_library('dpdk', dpdk_sources, dependencies: dpdk_needs),
)

# The program finds the module by its run path; driver.h says why it is one.
dpdk_modules = []
dpdk_module_folder = get_option('libdir') / 'millrace'
libdpdk = dependency('libdpdk', version: '>=22.11', required: get_option('dpdk'), include_type: 'system')
if libdpdk.found()
  dpdk_modules += shared_module(
    'millrace-dpdk',
    files('driver/eal.c', 'driver/port.c', 'driver/receive.c', 'driver/transmit.c'),
    name_prefix: '',
    dependencies: [base_dep, libdpdk],
    c_args: '-DALLOW_EXPERIMENTAL_API', # for rte_dev_dma_map
    gnu_symbol_visibility: 'hidden',
    link_args: '-Wl,--exclude-libs,ALL',
    install: true,
    install_dir: dpdk_module_folder,
  )
endif
