/*
 * Says why a TLS session failed, in words that tell an operator what to fix. It runs on the loop
 * that owns the session.
 */
#pragma once

#include "millrace/security/tls.h"

/* What has been seen of a session that may explain its failure. It starts as all zeroes. */
struct tls_diagnosis {
    bool has_heard;
    bool heard_plain_text;
    bool was_shut_down;
    char *refused_subject;
    char *text;
};

/* The diagnosis must last as long as the session. */
void tls_diagnosis_attach(struct tls_diagnosis *diagnosis, SSL *session);
void tls_note_input(struct tls_diagnosis *diagnosis, struct slice bytes);

/* Reads OpenSSL's error queue. The text lasts as long as the diagnosis. */
const char *tls_explain_failure(struct tls_diagnosis *diagnosis, const SSL *session);
/*
 * For a peer that left during the handshake. It returns NULL if that is not worth logging, as when
 * a load balancer only checks the port.
 */
const char *tls_explain_departure(const struct tls_diagnosis *diagnosis, const SSL *session);

void tls_diagnosis_free(struct tls_diagnosis *diagnosis);
