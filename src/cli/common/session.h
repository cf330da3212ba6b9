/* A command's connection to whichever of its bootstrap servers answers. */
#pragma once

#include "client_security.h"
#include "millrace/client/caller.h"
#include "millrace/net/address.h"

struct session {
    struct caller caller;
    remote_vector servers; /* the first is the one that last answered */
};

typedef bool session_user(struct session *session, const struct common_options *options,
                          struct error *error);

/* Gives `use` a loop on this thread, and a session that has not yet connected. */
MUST_CHECK bool session_run(const struct common_options *options, session_user *use,
                            struct error *error);

/* Tries each server until one answers. */
MUST_CHECK bool session_describe(struct session *session, const struct metadata_request *request,
                                 struct metadata_response *response, struct error *error);
/* The same, for no topics. */
MUST_CHECK bool session_connect(struct session *session, struct metadata_response *response,
                                struct error *error);
/* Asks the one that answered, and no other, as a change must not be made twice. */
MUST_CHECK bool session_ask(struct session *session, enum api_key key, const void *request,
                            void *response, struct error *error);

/* A string, escaped only if it is not UTF-8. */
json_t *session_name(struct session *session, struct slice name);
