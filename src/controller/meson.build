controller_sources = files(
  'decommission.c',
  'election.c',
  'placement.c',
  'reassignment.c',
  'review.c',
)
controller_needs = [metadata_dep, protocol_dep]
controller_dep = declare_dependency(
  dependencies: controller_needs,
  link_with: static_library('controller', controller_sources, dependencies: controller_needs),
)
