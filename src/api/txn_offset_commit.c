/*
 * TxnOffsetCommit. The transaction's coordinator first verifies that the group's partition is in
 * the transaction (KIP-890). The group then serves it as an OffsetCommit that has a transaction.
 */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
#include "api/support/txn_verification.h"
#include "handlers.h"

struct txn_commit {
    struct txn_offset_commit_request in;
    struct txn_offset_commit_response out;
    struct txn_verifications verifications;
    const struct txn_verification *verification; /* NULL if it could not be asked for */
    struct offset_commit_request converted;
    struct offset_commit_response results;
    enum kafka_error denial;
};

static void convert_topic(struct request *request, const struct txn_offset_commit_request_topic *in,
                          struct offset_commit_request_topic *converted,
                          struct offset_commit_response_topic *results)
{
    enum kafka_error denial = check_topic(request, OPERATION_READ, in->name);

    *converted = (struct offset_commit_request_topic){
        .name = in->name,
        .partitions =
            offset_commit_request_partition_array_create(&request->arena, in->partitions.count)};
    *results = (struct offset_commit_response_topic){
        .name = in->name,
        .partitions =
            offset_commit_response_partition_array_create(&request->arena, in->partitions.count)};
    for (size_t i = 0; i < in->partitions.count; i++) {
        const struct txn_offset_commit_request_partition *each = &in->partitions.items[i];

        converted->partitions.items[i] = (struct offset_commit_request_partition){
            .partition_index = each->partition_index,
            .committed_offset = each->committed_offset,
            .committed_leader_epoch = each->committed_leader_epoch,
            .commit_timestamp = -1,
            .committed_metadata = each->committed_metadata};
        results->partitions.items[i] = (struct offset_commit_response_partition){
            .partition_index = each->partition_index, .error_code = (int16_t)denial};
        progress_report_item();
    }
}

static enum step ask_for_verification(struct request *request)
{
    struct txn_commit *commit = request_state(request);
    const struct txn_offset_commit_request *in = &commit->in;
    struct internal_partition location = request_locate_id(request, OFFSETS_TOPIC, in->group_id);

    commit->converted = (struct offset_commit_request){
        .group_id = in->group_id,
        .generation_id = in->generation_id,
        .member_id = in->member_id,
        .group_instance_id = in->group_instance_id,
        .retention_time_ms = -1,
        .topics = offset_commit_request_topic_array_create(&request->arena, in->topics.count)};
    commit->results.topics =
        offset_commit_response_topic_array_create(&request->arena, in->topics.count);
    for (size_t i = 0; i < in->topics.count; i++)
        convert_topic(request, &in->topics.items[i], &commit->converted.topics.items[i],
                      &commit->results.topics.items[i]);
    commit->denial = check_txn(request, OPERATION_WRITE, in->transactional_id)
                         ?: check_group(request, OPERATION_READ, in->group_id);
    if (commit->denial == KAFKA_NONE && location.topic != NULL) {
        commit->verification = txn_verifications_add(
            &commit->verifications, request, location.topic, location.index,
            (struct txn_id){.producer_id = in->producer_id, .epoch = in->producer_epoch});
        txn_verifications_ask(&commit->verifications, request, in->transactional_id);
    }
    return STEP_NEXT;
}

static enum step ask_group(struct request *request)
{
    struct txn_commit *commit = request_state(request);
    const struct txn_verification *verification = commit->verification;
    struct group_commit asked = {.request = &commit->converted, .response = &commit->results};
    /* Without an answer from the transaction's coordinator, the client is told to retry. */
    enum kafka_error refusal = KAFKA_COORDINATOR_LOAD_IN_PROGRESS;

    if (verification != NULL && !verification->is_in_doubt) {
        refusal = verification->error;
        asked.txn = verification->verified;
    }
    request_call_group(request, OPERATION_READ, refusal,
                       (struct group_call){.kind = GROUP_COMMIT_OFFSETS,
                                           .group_id = commit->in.group_id,
                                           .commit = asked});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct txn_commit *commit = request_state(request);
    int16_t error = request_call_error(request);

    commit->out.topics = txn_offset_commit_response_topic_array_create(
        &request->arena, commit->results.topics.count);
    for (size_t i = 0; i < commit->results.topics.count; i++) {
        const struct offset_commit_response_topic *results = &commit->results.topics.items[i];
        struct txn_offset_commit_response_topic *out = &commit->out.topics.items[i];

        *out = (struct txn_offset_commit_response_topic){
            .name = results->name,
            .partitions = txn_offset_commit_response_partition_array_create(
                &request->arena, results->partitions.count)};
        for (size_t j = 0; j < results->partitions.count; j++) {
            struct txn_offset_commit_response_partition *partition = &out->partitions.items[j];

            partition->partition_index = results->partitions.items[j].partition_index;
            partition->error_code = results->partitions.items[j].error_code;
            if (commit->denial != KAFKA_NONE)
                partition->error_code = (int16_t)commit->denial;
            else if (partition->error_code == KAFKA_NONE)
                partition->error_code = error;
            progress_report_item();
        }
    }
    return STEP_REPLY;
}

const struct handler txn_offset_commit_handler = {
    COORDINATOR_HANDLER(txn_commit, answer, ask_for_verification, ask_group)};
