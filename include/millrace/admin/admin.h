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

/* Starts to serve. /healthz succeeds from now on, but /readyz does not yet. NULL on failure. */
struct admin *admin_open(const struct admin_options *options, struct error *error);

/* In the rest, `admin` may be NULL, and then they do nothing. */

/* Call it when the broker is ready. Metrics and health come from it from then on. */
void admin_watch(struct admin *admin, const struct node *node);
/* Call it before stopping the broker. It waits a few seconds at most for a snapshot to end. */
void admin_stop_watching(struct admin *admin);
/* Call it once the broker's loops have stopped. */
void admin_close(struct admin *admin);
