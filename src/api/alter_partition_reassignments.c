/*
 * AlterPartitionReassignments starts moving partitions to other replicas, or cancels a move if the
 * list of replicas is null (KIP-455). The control thread validates the replicas. The reply does not
 * wait for the data to be copied.
 */
#include "api/support/access.h"
#include "api/support/topic_rules.h"
#include "handlers.h"

struct alter_reassignments {
    struct alter_partition_reassignments_request in;
    struct alter_partition_reassignments_response out;
    struct metadata_changes changes;
};

static enum step propose(struct request *request)
{
    struct alter_reassignments *alter = request_state(request);
    size_t count = 0;

    alter->out.error_code = (int16_t)check_cluster(request, OPERATION_ALTER);
    if (alter->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    VECTOR_EACH(topic, &alter->in.topics)
        count += topic->partitions.count;
    alter->changes = changes_create(&request->arena, count);

    struct metadata_change *change = alter->changes.items;

    VECTOR_EACH(topic, &alter->in.topics) {
        VECTOR_EACH(partition, &topic->partitions) {
            *change = change_for_partition(request->shard->image, topic->name,
                                           partition->partition_index);
            change++->reassignment = (struct partition_reassignment){
                .replicas = partition->replicas.items, .replica_count = partition->replicas.count};
        }
    }
    changes_refuse_repeats(&request->arena, alter->changes);
    request_propose(request,
                    (struct proposal){.kind = PROPOSE_REASSIGNMENTS, .changes = alter->changes});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct alter_reassignments *alter = request_state(request);
    const struct metadata_change *change = alter->changes.items;

    alter->out.error_message = slice_of(NULL, 0);
    alter->out.responses = alter_partition_reassignments_response_topic_array_create(
        &request->arena, alter->in.topics.count);
    for (size_t i = 0; i < alter->in.topics.count; i++) {
        struct alter_partition_reassignments_response_topic *out = &alter->out.responses.items[i];

        out->name = alter->in.topics.items[i].name;
        out->partitions = alter_partition_reassignments_response_partition_array_create(
            &request->arena, alter->in.topics.items[i].partitions.count);
        for (size_t j = 0; j < out->partitions.count; j++, change++)
            out->partitions.items[j] = (struct alter_partition_reassignments_response_partition){
                .partition_index = change->partition,
                .error_code = (int16_t)change->error,
                .error_message = slice_of_text(change->message)};
    }
    return STEP_REPLY;
}

const struct handler alter_partition_reassignments_handler = {
    HANDLER(alter_reassignments, propose, answer)};
