# Each entry builds and runs test_<name>.c against the given modules.
unit_tests = {
  'config': [config_dep],
  'config_machine': [config_dep],
  'properties': [config_dep],
  'topic_config': [config_dep],
}

foreach name, modules : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka, modules]))
endforeach
