# The load module.
