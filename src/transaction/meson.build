transaction_sources = files('admin.c', 'partitions.c', 'records.c', 'txn.c')
transaction_needs = [config_dep, protocol_dep, record_dep]
transaction_dep = declare_dependency(
  dependencies: transaction_needs,
  link_with: static_library('transaction', transaction_sources, dependencies: transaction_needs),
)
