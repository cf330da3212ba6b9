/*
 * A client's connection to one broker. It agrees on versions, gathers a turn's requests into one
 * send, and fails if the broker keeps it waiting. Requests in flight together are of one API.
 */
#pragma once

#include "millrace/net/dial.h"
#include "millrace/protocol/api.h"

/* What the links of one loop share. */
struct link_group {
    struct loop *loop;
    int64_t timeout_ms;
    const struct client_credentials *credentials;
    const char *client_id;
    size_t open_count; /* closed links count until their I/O has ended */
    struct wire_writer scratch;
};

struct link;

/* No callback may close the link. */
struct link_owner {
    void (*opened)(struct link_owner *owner);
    /* The frame lasts for the call. Returning false fails the link. */
    bool (*replied)(struct link_owner *owner, struct slice frame, struct error *error);
    /* Optional: every request so far has been sent. */
    void (*drained)(struct link_owner *owner);
    /* The last call, which may come from within link_request. */
    void (*failed)(struct link_owner *owner, const struct error *error);
};

struct link *link_open(struct link_group *group, const struct remote *remote,
                       struct link_owner *owner);

/* For the sources of `records` fields, see outbox.h. A failed link drops requests. */
void link_request(struct link *link, enum api_key key, const void *request, bool expects_reply);

/* The response points into the frame and the arena. */
MUST_CHECK bool link_decode(const struct link *link, struct slice frame, struct arena *arena,
                            void *response, struct error *error);

/* Takes NULL too. */
void link_close(struct link *link);

/* Describes a broker's error code, with its message if it gave one. Returns false. */
bool broker_refused(struct error *error, int code, struct slice message);
