# The storage module.
