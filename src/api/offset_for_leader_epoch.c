/*
 * OffsetForLeaderEpoch gives the offset at which a leader epoch ended. Consumers use it to detect
 * that the log was truncated (KIP-320). Millrace's followers do not: they learn where their log
 * diverges from the reply to Fetch.
 */
#include "api/support/access.h"
#include "api/support/calls.h"
#include "handlers.h"

struct epoch_item {
    struct partition_call call;
    const struct offset_for_leader_epoch_request_partition *in;
    struct offset_for_leader_epoch_response_partition *out;
};

struct epoch_ends {
    struct offset_for_leader_epoch_request in;
    struct offset_for_leader_epoch_response out;
    struct calls calls;
};

static void look_up_on_owner(struct partition_call *call, struct shard *owner)
{
    struct epoch_item *item = CONTAINER_OF(call, struct epoch_item, call);
    const struct partition *partition = partition_find(owner, call->id);

    item->out->error_code = (int16_t)partition_check(partition, item->in->current_leader_epoch);
    if (item->out->error_code == KAFKA_NONE && item->in->leader_epoch >= 0 &&
        item->in->leader_epoch <= partition->leader_epoch) {
        struct epoch_end end = log_epoch_end(partition->log, item->in->leader_epoch);

        /* The log knows only epochs that have records, and the current one may have none yet. */
        item->out->leader_epoch =
            item->in->leader_epoch == partition->leader_epoch ? partition->leader_epoch : end.epoch;
        item->out->end_offset = MAX(end.offset, log_offsets(partition->log).start);
    }
    partition_call_finish(call);
}

static void prepare_topic(struct request *request,
                          const struct offset_for_leader_epoch_request_topic *in,
                          struct offset_for_leader_epoch_response_topic *out)
{
    struct epoch_ends *ends = request_state(request);
    const struct topic *topic = image_find(request->shard->image, in->topic);
    enum kafka_error denial = request_may_on_cluster(request, OPERATION_CLUSTER_ACTION)
                                  ? KAFKA_NONE
                                  : check_topic(request, OPERATION_DESCRIBE, in->topic);

    out->topic = in->topic;
    out->partitions = offset_for_leader_epoch_response_partition_array_create(&request->arena,
                                                                              in->partitions.count);
    for (size_t i = 0; i < in->partitions.count; i++) {
        struct epoch_item *item = ARENA_NEW(&request->arena, struct epoch_item, 1);

        item->in = &in->partitions.items[i];
        item->out = &out->partitions.items[i];
        item->out->partition = item->in->partition;
        item->out->error_code =
            (int16_t)(denial
                          ?: calls_add(request->shard, &ends->calls, &item->call, topic,
                                       item->in->partition));
    }
}

static enum step ask_owners(struct request *request)
{
    struct epoch_ends *ends = request_state(request);

    ends->out.topics =
        offset_for_leader_epoch_response_topic_array_create(&request->arena, ends->in.topics.count);
    for (size_t i = 0; i < ends->in.topics.count; i++)
        prepare_topic(request, &ends->in.topics.items[i], &ends->out.topics.items[i]);
    calls_send_each(&ends->calls, request, look_up_on_owner);
    return STEP_NEXT;
}

const struct handler offset_for_leader_epoch_handler = {
    HANDLER(epoch_ends, ask_owners, step_reply)};
