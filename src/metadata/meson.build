# The metadata module.
