/* The program's entry point, which hands the command line to a subcommand. */
#include "commands.h"
#include "common/tool.h"
#include "millrace/base/logger.h"

#include <signal.h>
#include <stdio.h>

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"serve", command_serve, "run the broker"},
    {"doctor", command_doctor, "check whether this host suits a broker, and say how to fix it"},
    {"topics", command_topics, "list, describe, create, grow and delete topics"},
    {"groups", command_groups, "show consumer groups and their lag, and reset their offsets"},
    {"configs", command_configs, "show and change the settings of topics and brokers"},
    {"cluster", command_cluster, "show brokers, replicas and lag; rebalance; decommission"},
    {"top", command_top, "watch shards, topics, lag and the busiest clients"},
    {"users", command_users, "add and remove SASL users, and set their passwords"},
    {"acls", command_acls, "list, add and remove ACLs"},
    {"quotas", command_quotas, "limit the byte rates of users and client ids"},
    {"produce", command_produce, "write lines of standard input to a topic"},
    {"consume", command_consume, "print the records of a topic"},
    {"dump", command_dump, "print and check segment files, without a broker"},
    {"bench", command_bench, "put load on any Kafka broker and measure it"},
    {"tune", command_tune, "find the best shard count for this host"},
};

static void print_usage(FILE *out)
{
    fputs("Usage: millrace COMMAND [ARGUMENT]...\n\nCommands:\n", out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-8s %s\n", commands[i].name, commands[i].summary);
    fputs("\n`millrace COMMAND --help` describes one; `millrace --version` gives the version.\n",
          out);
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    char shown[128];

    /*
     * A write to a closed socket must fail and not kill the process, and splice has no
     * MSG_NOSIGNAL.
     */
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    if (strcmp(name, "--version") == 0) {
        puts("millrace " MILLRACE_VERSION);
        return 0;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_usage(stdout);
        return 0;
    }
    logger_escape(shown, sizeof(shown), slice_of_text(name));
    if (argc > 1)
        fprintf(stderr, "millrace: unknown command \"%s\"\n\n", shown);
    print_usage(stderr);
    return EXIT_USAGE;
}
