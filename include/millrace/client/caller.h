/* Requests made one at a time, each waited for by taking turns of the loop. */
#pragma once

#include "millrace/client/connection.h"

struct caller {
    struct link_group links;
    const atomic_bool *interrupted; /* NULL: nothing interrupts it */
    struct arena arena;             /* holds requests and responses until an attempt ends */
    bool may_retry;                 /* the attempt's failure may pass */

    /* Private. */
    struct link_owner owner;
    struct link *link;
    union address address;
    bool is_waiting, has_failed;
    void *response;
    struct error failure;
};

void caller_init(struct caller *caller, struct link_group links, const atomic_bool *interrupted);
void caller_free(struct caller *caller);

/* Takes one turn of the loop, ending by the deadline. Fails if interrupted. */
MUST_CHECK bool caller_wait(struct caller *caller, int64_t deadline_ns, struct error *error);

MUST_CHECK bool caller_ask(struct caller *caller, const struct remote *remote, enum api_key key,
                           const void *request, void *response, struct error *error);

/* True for KAFKA_NONE. Otherwise describes the code, and notes whether to retry. */
MUST_CHECK bool caller_accept(struct caller *caller, int code, struct slice message,
                              struct error *error);

/* Repeats the attempt while it fails with `may_retry` set, until the timeout. */
MUST_CHECK bool caller_persist(struct caller *caller, bool (*attempt)(void *, struct error *),
                               void *argument, struct error *error);
