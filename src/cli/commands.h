/* The subcommands. Each takes its own name as argv[0] and returns the exit status. */
#pragma once

#include <stddef.h>

enum { EXIT_USAGE = 2 };

/* `path` may be NULL. */
typedef int settings_user(const char *path, const char *const *overrides, size_t override_count);
int run_with_settings(int argc, char **argv, const char *usage, settings_user *run);

int command_serve(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_tune(int argc, char **argv);
int command_topics(int argc, char **argv);
int command_groups(int argc, char **argv);
int command_configs(int argc, char **argv);
int command_cluster(int argc, char **argv);
int command_top(int argc, char **argv);
int command_users(int argc, char **argv);
int command_acls(int argc, char **argv);
int command_quotas(int argc, char **argv);
int command_produce(int argc, char **argv);
int command_consume(int argc, char **argv);
int command_dump(int argc, char **argv);
