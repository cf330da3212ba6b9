# The config module.
