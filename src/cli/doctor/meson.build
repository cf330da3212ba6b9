doctor_sources = files(
  'checkup.c',
  'command.c',
  'device.c',
  'host.c',
  'pci.c',
)
doctor_needs = [config_dep, dpdk_dep, uring_dep]
doctor_dep = declare_dependency(
  dependencies: doctor_needs,
  link_with: static_library('doctor', doctor_sources, dependencies: doctor_needs),
)
