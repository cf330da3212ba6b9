# Each entry builds and runs test_<name>.c against the given modules.
unit_tests = {
}

foreach name, modules : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka, modules]))
endforeach
