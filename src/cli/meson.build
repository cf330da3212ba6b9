subdir('tools')
subdir('direct')
subdir('cluster')
subdir('doctor')
subdir('tune')

millrace = executable(
  'millrace',
  files(
    'bench.c',
    'bench_options.c',
    'bench_report.c',
    'bypass.c',
    'file_modes.c',
    'host.c',
    'main.c',
    'serve.c',
    'settings_arguments.c',
    'signals.c',
    'threads.c',
  ),
  dependencies: [
    admin_dep,
    api_dep,
    cluster_dep,
    doctor_dep,
    dpdk_dep,
    load_dep,
    tools_dep,
    tune_dep,
    uring_dep,
    dependency('jansson'),
    dependency('libsystemd'),
  ],
  link_depends: dpdk_modules,
  # The older kind of run path, because a sanitizer's dlopen ignores the newer.
  link_args: '-Wl,--disable-new-dtags',
  build_rpath: '$ORIGIN/../dpdk',
  install_rpath: get_option('prefix') / dpdk_module_folder,
  install: true,
)
