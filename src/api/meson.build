# The api module.
