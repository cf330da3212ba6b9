# Each entry adds microbenchmarks/<name>.c, which uses the given modules.
microbenchmarks = {
  'codec': [protocol_dep],
  'index': [storage_dep, kernel_dep],
  'queue': [loop_dep],
  'validate': [record_dep],
}

micro_sources = []
micro_needs = []
foreach name, modules : microbenchmarks
  micro_sources += 'microbenchmarks' / name + '.c'
  micro_needs += modules
endforeach

# They compile along with the tests, so that they keep up with the modules. Only linking needs C++.
micro_cases = static_library(
  'micro_cases',
  micro_sources,
  dependencies: micro_needs,
  build_by_default: cmocka.found(),
)

if get_option('micro')
  add_languages('cpp', native: false)
  executable(
    'millrace-micro',
    'microbenchmarks/shim.cpp',
    link_whole: micro_cases,
    dependencies: [dependency('benchmark'), micro_needs],
  )
endif

subdir('floor')
