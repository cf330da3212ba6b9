# The protocol module.
