# The generator reports the files that it read, so a new schema file needs no line here.
protocol_generated = custom_target(
  'protocol_messages',
  output: ['protocol_messages.h', 'protocol_messages.c'],
  depfile: 'protocol_messages.d',
  command: [
    find_program('python3'),
    '-B',
    files('generator/generate.py'),
    meson.current_source_dir() / 'schema',
    '@OUTPUT0@',
    '@OUTPUT1@',
    '@DEPFILE@',
  ],
)

protocol_dep = declare_dependency(
  sources: protocol_generated[0],
  dependencies: base_dep,
  link_with: static_library(
    'protocol',
    files('errors.c', 'frame.c', 'read.c', 'write.c'),
    protocol_generated,
    dependencies: base_dep,
  ),
)
