# The record module.
