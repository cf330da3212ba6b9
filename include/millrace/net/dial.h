/*
 * Opens a connection to a broker, with a TLS handshake and a SASL login if the credentials call for
 * them. It runs on the caller's loop. It has no timeout of its own, so the caller must cancel it.
 */
#pragma once

#include "millrace/loop/loop.h"
#include "millrace/net/address.h"
#include "millrace/security/listener_security.h"

/* Zero it, and set the first four fields. */
struct dial {
    struct loop *loop;
    struct loop *hasher; /* a loop that may spend milliseconds on hashing a password */
    const struct client_credentials *credentials;
    /* Called once, from the loop, with a stream for the callee to close, or NULL and the cause. */
    void (*done)(struct dial *dial, struct stream *stream, const struct error *error);

    struct dial_state *state; /* private */
};

void dial_start(struct dial *dial, const struct remote *remote);

/*
 * Makes the attempt fail soon, and returns true. If TCP is still connecting, it returns false, and
 * the attempt fails once that has ended.
 */
bool dial_cancel(struct dial *dial);
