/*
 * A Kafka client that makes one request at a time and waits for its response, for the command
 * line's tools. It keeps one connection, to the broker that it last asked.
 *
 * It waits by taking turns of its loop. So only that loop's thread may call it, and never from
 * within a turn.
 */
#pragma once

#include "millrace/client/connection.h"

struct sync_client {
    struct client_context context;
    const atomic_bool *interrupted; /* once this is true, every wait fails; may be NULL */
    /*
     * Responses point into this, and requests may be built in it. sync_client_retry empties it
     * after each attempt. Otherwise the user decides when.
     */
    struct arena arena;
    bool may_retry; /* tells sync_client_retry that the attempt's failure may be temporary */
    bool retries_connections; /* a connection that fails sets `may_retry` */

    /* Private. */
    struct client_connection_owner owner;
    struct client_connection *connection;
    union address address;
    bool is_waiting, has_failed;
    void *response;
    struct error failure;
};

/* The client must not move afterwards. */
void sync_client_init(struct sync_client *client, struct client_context context,
                      const atomic_bool *interrupted);
/* Closes the connection, and waits for its I/O to end. */
void sync_client_free(struct sync_client *client);

/* Takes one turn of the loop, which ends by the deadline. Fails if the client is interrupted. */
MUST_CHECK bool sync_client_wait(struct sync_client *client, int64_t deadline_ns,
                                 struct error *error);

/*
 * Sends a request to `remote`, connecting first if need be, and decodes its response. It does not
 * look at the response's error codes.
 */
MUST_CHECK bool sync_client_request(struct sync_client *client, const struct remote *remote,
                                    enum api_key key, const void *request, void *response,
                                    struct error *error);

/*
 * Returns true for KAFKA_NONE. Any other code is described in `error`, and sets `may_retry` if
 * Kafka counts it as retriable.
 */
MUST_CHECK bool sync_client_check_code(struct sync_client *client, int code, struct slice message,
                                       struct error *error);

/* Repeats the attempt for as long as it fails with `may_retry` set, up to the context's timeout. */
MUST_CHECK bool sync_client_retry(struct sync_client *client,
                                  bool (*attempt)(void *, struct error *), void *argument,
                                  struct error *error);

/* Resolves a host and port that a broker's response gave. It blocks. */
MUST_CHECK bool sync_client_resolve(struct sync_client *client, struct slice host, int port,
                                    struct remote *remote, struct error *error);
