security_sources = files(
  'acl.c',
  'file_users.c',
  'jks.c',
  'keystore.c',
  'listener_security.c',
  'lockout.c',
  'mapping.c',
  'rules.c',
  'sasl_client.c',
  'sasl_server.c',
  'scram.c',
  'subject.c',
  'tls.c',
  'tls_context.c',
)
security_needs = [
  config_dep,
  dependency('libpcre2-8'),
  dependency('openssl', version: '>=3.0'),
  meson.get_compiler('c').find_library('unistring', has_headers: 'unicase.h'),
]
security_dep = declare_dependency(
  dependencies: security_needs,
  link_with: static_library('security', security_sources, dependencies: security_needs),
)
