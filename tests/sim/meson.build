# Targets.
