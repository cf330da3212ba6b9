# The uring module.
