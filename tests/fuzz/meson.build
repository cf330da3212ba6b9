# Each entry builds fuzz_<name>.c against the given modules. fuzz.h says what the file defines.
fuzz_targets = {
  'batch': [record_dep],
  'decoder': [message_samples_dep],
  'recovery': [simulator_dep],
  'tcp': [tcp_peer_dep],
}

foreach name, modules : fuzz_targets
  target = 'fuzz_' + name
  if get_option('fuzz')
    executable(target, target + '.c', 'libfuzzer.c', dependencies: modules, link_args: '-fsanitize=fuzzer')
  elif cmocka.found()
    test(target + '_seeds', executable(target, target + '.c', 'replay.c', dependencies: modules))
  endif
endforeach
