python = [find_program('python3'), '-B']
schema_folder = meson.current_source_dir() / 'schema'

# The generator reports the files that it read, so a new schema file needs no line here.
protocol_generated = custom_target(
  'protocol_messages',
  output: ['protocol_messages.h', 'protocol_messages.c'],
  depfile: 'protocol_messages.d',
  command: [python, files('generator/generate.py'), schema_folder, '@OUTPUT@', '@DEPFILE@'],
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

# For tests. It is remade whenever the codec is.
message_samples_dep = declare_dependency(
  dependencies: protocol_dep,
  sources: custom_target(
    'message_samples',
    output: 'message_samples.h',
    depends: protocol_generated,
    command: [python, files('generator/samples.py'), schema_folder, '@OUTPUT@'],
  ),
)
