/*
 * Checks each batch that a follower has fetched, before it is appended. It runs on the shard that
 * owns the partition, and keeps no state.
 */
#include "millrace/replica/follower.h"

/*
 * A batch's checksum covers neither its base offset nor its leader epoch. So those two are
 * checked against what is known of the two logs.
 */
enum copy_result follower_check_batch(const struct copy_rules *rules, struct slice bytes,
                                      size_t *size)
{
    CHECK(rules->end_offset >= 0);
    if (bytes.size < BATCH_HEADER_BYTES)
        return COPY_ASK_AGAIN;

    struct batch_header batch = batch_header_read(bytes.data);

    if (!batch_header_is_plausible(&batch) || batch.size_bytes > (int64_t)bytes.size ||
        !batch_checksum_matches(slice_of(bytes.data, batch.size_bytes)) ||
        batch.leader_epoch < rules->last_epoch || batch.leader_epoch > rules->leader_epoch ||
        batch_last_offset(&batch) < rules->end_offset ||
        batch_last_offset(&batch) >= rules->leader_end_offset)
        return COPY_DAMAGED;
    if (batch.base_offset != rules->end_offset && !rules->allows_gap)
        return COPY_ASK_AGAIN;
    /* An empty batch, which compaction leaves, has no records that could be stored twice. */
    if (batch.base_offset < rules->end_offset && batch.record_count > 0)
        return COPY_MISALIGNED;
    *size = batch.size_bytes;
    return COPY_APPEND;
}
