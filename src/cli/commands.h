/*
 * The subcommands, which main.c chooses among. Each takes its own name as argv[0], and returns the
 * exit status.
 */
#pragma once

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
