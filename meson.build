project(
  'millrace',
  'c',
  version: '0.2.0',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu17', 'buildtype=debugoptimized', 'warning_level=2'],
)

compiler = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DMILLRACE_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow',
  '-Wvla',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wstrict-prototypes',
  '-Wno-missing-field-initializers',
  '-fno-omit-frame-pointer',
  language: 'c',
)

headers = include_directories('include', 'src')
subdir('src')
subdir('tests')
subdir('bench')
