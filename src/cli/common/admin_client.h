/*
 * An admin client for the commands that need APIs which librdkafka 2.0 lacks. It speaks the
 * protocol through src/client, to whichever bootstrap server answers, on an event loop that runs on
 * the main thread.
 */
#pragma once

#include "client_security.h"
#include "millrace/client/sync_client.h"
#include "millrace/net/address.h"

struct admin_client {
    struct sync_client client; /* responses point into its arena */
    remote_vector servers;     /* the first is the one that answered last */
};

typedef bool admin_client_action(struct admin_client *admin, const struct common_options *options,
                                 struct error *error);

/* Sets up a client that has not yet connected, passes it to `use`, and then closes it. */
MUST_CHECK bool admin_client_run(const struct common_options *options, admin_client_action *use,
                                 struct error *error);

/* Sends Metadata to each server in turn until one answers. Later requests go to that one. */
MUST_CHECK bool admin_client_fetch_metadata(struct admin_client *admin,
                                            const struct metadata_request *request,
                                            struct metadata_response *response,
                                            struct error *error);
/* The same, asking for the brokers and no topics. */
MUST_CHECK bool admin_client_connect(struct admin_client *admin, struct metadata_response *response,
                                     struct error *error);
/*
 * Sends a request to the server that answered last. It tries no other, because a change whose
 * response was lost must not be made twice.
 */
MUST_CHECK bool admin_client_request(struct admin_client *admin, enum api_key key,
                                     const void *request, void *response, struct error *error);

/* output_name, for a name in a response. */
json_t *admin_client_json_name(struct admin_client *admin, struct slice name);
