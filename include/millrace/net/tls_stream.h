/* A stream that encrypts another stream with TLS. Only the loop that made it may use it. */
#pragma once

#include "millrace/loop/loop.h"
#include "millrace/security/tls.h"

/*
 * Takes ownership of the inner stream and the session. The handshake happens as part of the first
 * receive, which must end before any send.
 */
struct stream *tls_stream_wrap(struct loop *loop, struct stream *inner, SSL *session);

/* For a client: a receive that brings no byte, and has the result 1 once the handshake is over. */
void tls_stream_shake_hands(struct stream *stream, struct stream_receive *receive);

bool tls_stream_is_established(const struct stream *stream);
const SSL *tls_stream_session(const struct stream *stream);
