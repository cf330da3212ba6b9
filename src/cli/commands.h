/* The subcommands. Each takes its own name as argv[0] and returns the exit status. */
#pragma once

enum { EXIT_USAGE = 2 };

int command_serve(int argc, char **argv);
int command_bench(int argc, char **argv);
