base_needs = [dependency('threads'), dependency('libisal'), dependency('libsodium')]
base_arguments = []

# Sanitizers bring their own allocator.
if get_option('b_sanitize') == 'none'
  base_needs += dependency('jemalloc')
  base_arguments += '-DMILLRACE_JEMALLOC'
endif

base_dep = declare_dependency(
  include_directories: headers,
  dependencies: base_needs,
  link_with: static_library(
    'base',
    files(
      'arena.c',
      'buffer.c',
      'checksum.c',
      'durations.c',
      'error.c',
      'keyed_tables.c',
      'log_writer.c',
      'logger.c',
      'memory.c',
      'packing.c',
      'pages.c',
      'progress.c',
      'timers.c',
      'uuid.c',
      'whole_file.c',
    ),
    c_args: base_arguments,
    include_directories: headers,
    dependencies: base_needs,
  ),
)
