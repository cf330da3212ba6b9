/* Says why a TLS session failed, in words that tell an operator what to mend. */
#pragma once

#include "millrace/security/tls.h"

/* All zeroes is none. */
struct tls_clues {
    bool has_heard;
    bool heard_plain_text;
    bool was_shut_down;
    char *refused_subject;
    char *text;
};

/* The clues must last as long as the session. */
void tls_gather_clues(struct tls_clues *clues, SSL *session);
void tls_note_input(struct tls_clues *clues, struct slice bytes);

/* The text lasts as long as the clues. The first reads OpenSSL's errors. */
const char *tls_explain_failure(struct tls_clues *clues, const SSL *session);
/* For a peer that left in the handshake. NULL if that is nothing to mention, as with a port check.
 */
const char *tls_explain_departure(const struct tls_clues *clues, const SSL *session);

void tls_clues_free(struct tls_clues *clues);
