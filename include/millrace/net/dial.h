/* Connects to a broker, with TLS and a login if the passport has them. The caller keeps the time.
 */
#pragma once

#include "millrace/loop/loop.h"
#include "millrace/net/address.h"
#include "millrace/security/listener_security.h"

/* Zero it, and set the first four. */
struct dial {
    struct loop *loop;
    struct loop *hasher; /* one that may spend milliseconds on a password */
    const struct client_credentials *credentials;
    /* Called once, from the loop, with a stream for the callee to close, or NULL and the cause. */
    void (*done)(struct dial *dial, struct stream *stream, const struct error *error);

    struct dialling *state; /* private */
};

void dial_start(struct dial *dial, const struct remote *remote);

/* Has it fail soon, and returns true, unless it is still connecting, which nothing cuts short. */
bool dial_cancel(struct dial *dial);
