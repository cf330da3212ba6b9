/*
 * Lets a request run once all the memory that it can take is reserved, on the request's shard. One
 * that must wait goes back to being a frame, and is decoded again when its turn comes.
 *
 * Where only other shards know how large an answer is, the reservation includes an allowance, which
 * they draw on. If that runs out they drop their answers, and the request starts over with more.
 * So only requests that may safely be repeated have one.
 */
#pragma once

#include "request.h"

/* False if the request has been refused, or is waiting. The reader is the one that decoded it. */
MUST_CHECK bool admission_ask(struct request *request, const struct wire_reader *reader);

/*
 * For the step after the other shards have answered. It returns STEP_NEXT, or STEP_START_OVER if
 * the allowance ran out.
 */
enum step admission_check_allowance(struct request *request);

/* Logs a request whose work and encoded reply have come to far more than was reserved. */
void admission_audit(const struct request *request, int64_t used_bytes);
