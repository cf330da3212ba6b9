/*
 * Carries append times from a leader to its followers, in the fetches between them, so that a copy
 * expires when its original does. They travel as ages, so the brokers' clocks need not agree, and
 * time in transit can only make a copy a little younger. It runs on the partition's shard.
 */
#pragma once

#include "millrace/broker/partition.h"
#include "millrace/protocol/api.h"
#include "millrace/storage/append_times.h"

/* What a leader's reply points to. It must last until the reply is encoded. */
struct replica_ages {
    struct fetch_response_age_span undated_segment;
    struct fetch_response_age_span records_segment;
    VECTOR(struct fetch_response_age_span) records_spans;
};

/*
 * On a leader. A follower that had to guess a segment's append times in recovery names an
 * offset in it, as `undated_offset`. This adds the true ages to the reply, and returns whether
 * it could.
 */
bool replica_ages_answer(struct replica_ages *ages, const struct partition *partition,
                         const struct fetch_request_partition *in,
                         struct fetch_response_partition *out);
/* On a leader: describes the records that are about to be read from an offset on. */
void replica_ages_describe(struct replica_ages *ages, const struct partition *partition,
                           int64_t offset, struct fetch_response_partition *out);
void replica_ages_free(struct replica_ages *ages);

/* On a follower: the time by its own clock, for a span in a reply that came at `received_ms`. */
struct append_span replica_ages_to_span(const struct fetch_response_age_span *span,
                                        int64_t received_ms);
/* On a follower: false if the reply does not date the batch at this offset. */
MUST_CHECK bool replica_ages_find(const struct fetch_response_partition *in, int64_t offset,
                                  int64_t received_ms, struct original_spans *original);
