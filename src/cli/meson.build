# The cli module.
