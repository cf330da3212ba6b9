/* What SCRAM's two sides share. */
#pragma once

#include "millrace/security/sasl.h"

struct scram_key scram_sign(enum mechanism mechanism, const struct scram_key *key,
                            struct slice text);
struct scram_key scram_hash(enum mechanism mechanism, const struct scram_key *key);
struct scram_key scram_xor(struct scram_key a, struct scram_key b);

struct slice base64_encode(struct arena *arena, struct slice bytes);
/* Null if it is not base64. */
struct slice base64_decode(struct arena *arena, struct slice text);

/* Takes what precedes the next comma, and that. Null if the text is used up. */
struct slice scram_take_field(struct slice *text);
/* The same for "letter=value", giving the value. Null if it is another field. */
struct slice scram_take_value(struct slice *text, char letter);
