record_needs = [
  base_dep,
  dependency('libdeflate'),
  dependency('liblz4'),
  dependency('libxxhash'),
  dependency('libzstd'),
  dependency('snappy'),
]
record_dep = declare_dependency(
  dependencies: record_needs,
  link_with: static_library(
    'record',
    files(
      'batch.c',
      'builder.c',
      'compress.c',
      'decompress.c',
      'legacy.c',
      'marker.c',
      'queue.c',
      'reader.c',
      'skim.c',
      'strict_gzip.c',
      'strict_lz4.c',
      'strict_zstd.c',
      'validate.c',
      'zstd_block.c',
      'zstd_tables.c',
    ),
    dependencies: record_needs,
  ),
)
