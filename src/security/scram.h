/* What the client's and the broker's sides of SCRAM share. Any thread may call it. */
#pragma once

#include "millrace/security/sasl.h"

/* HMAC(), H() and XOR of RFC 5802 §2.2. */
struct scram_key scram_sign(enum mechanism mechanism, const struct scram_key *key,
                            struct slice text);
struct scram_key scram_hash(enum mechanism mechanism, const struct scram_key *key);
struct scram_key scram_xor(struct scram_key a, struct scram_key b);

struct slice base64_encode(struct arena *arena, struct slice bytes);
/* Null if it is not base64. */
struct slice base64_decode(struct arena *arena, struct slice text);

/* Removes the next field and its comma from `text`, and returns the field. Null if none is left. */
struct slice scram_take_field(struct slice *text);
/* Removes a field of the form "letter=value", and returns the value. Null for any other field. */
struct slice scram_take_value(struct slice *text, char letter);
