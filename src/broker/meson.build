# The broker module.
