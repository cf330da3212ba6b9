/*
 * Carries a search by time through one batch, within the search's budget. A batch that exceeds the
 * budget is left with the search, for its caller to take to another thread. The search remembers
 * each such batch that did not have the answer, so that it gets past it when it starts again.
 */
#pragma once

#include "millrace/storage/read.h"

/*
 * `batch` has been verified, and lies in `buffer`. It returns false if its records are damaged, and
 * also if it has left the batch with `out` (log_search_has_batch).
 */
MUST_CHECK bool batch_search(struct log_search *out, struct decompressor *decompressor,
                             struct buffer *buffer, struct slice batch, struct time_search *search);
