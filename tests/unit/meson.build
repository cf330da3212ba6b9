# Each entry builds and runs test_<name>.c against the given modules.
unit_tests = {
  'base': [base_dep],
  'pages': [base_dep],
  'log_writer': [base_dep],
  'loop': [simulator_dep],
  'scheduler': [loop_dep],
  'mapping': [uring_dep],
  'thread_limit': [uring_dep],
  'producers': [storage_dep],
  'filter': [storage_dep],
  'txn_index': [storage_dep],
  'metadata': [metadata_dep],
  'leader': [replica_dep],
  'controller': [controller_dep],
  'group': [group_dep],
  'group_seeds': [group_dep],
  'offset_changes': [group_dep],
  'stats_table': [broker_dep],
  'decompress': [record_dep],
  'protocol': [protocol_dep],
  'protocol_round_trip': [message_samples_dep],
  'recompress': [record_dep],
  'record': [record_dep],
  'validate': [record_dep],
  'histogram': [load_dep],
  'load_batches': [load_dep],
  'load_ack_history': [load_dep],
  'config': [config_dep],
  'config_dpdk': [config_dep],
  'config_machine': [config_dep],
  'properties': [config_dep],
  'live_settings': [config_dep],
  'tune': [cli_dep],
}

foreach name, modules : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka, modules]))
endforeach
