group_sources = files(
  'admin.c',
  'calls.c',
  'commit.c',
  'group.c',
  'join.c',
  'members.c',
  'offset_changes.c',
  'offsets.c',
  'pending_offsets.c',
  'persistence.c',
  'protocols.c',
  'rebalance.c',
  'records.c',
  'session.c',
)
group_needs = [metadata_dep, protocol_dep, record_dep]
group_dep = declare_dependency(
  dependencies: group_needs,
  link_with: static_library('group', group_sources, dependencies: group_needs),
)
