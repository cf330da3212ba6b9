loop_needs = [base_dep]
loop_dep = declare_dependency(
  dependencies: loop_needs,
  link_with: static_library(
    'loop',
    files('loop.c', 'mailbox.c', 'scheduler.c'),
    dependencies: loop_needs,
  ),
)
