# Each module defines <name>_dep, and may use only the modules above it.
subdir('base')
subdir('shard')
subdir('net')
