/* Metrics and health over HTTP, from a thread of its own. Any other thread may call these. */
#pragma once

#include "millrace/broker/shard.h"

struct admin;

struct admin_options {
    const struct metrics_config *config;
    /* A loop that no thread runs. The server's thread calls `enter`, and then takes its turns. */
    struct loop *loop;
    void (*enter)(void *argument);
    void *argument;
};

/* It is alive from now on, and not yet ready. NULL on failure. */
struct admin *admin_open(const struct admin_options *options, struct error *error);

/* The rest take NULL too. The broker is ready. */
void admin_watch(struct admin *admin, const struct node *node);
/* It is about to be stopped, and is never asked anything again. */
void admin_stop_watching(struct admin *admin);
/* Once the broker's loops have stopped. */
void admin_close(struct admin *admin);
