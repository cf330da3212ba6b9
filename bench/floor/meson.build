executable('floor', 'floor.c', dependencies: [base_dep, dependency('liburing')])
