/* To the group, this is an OffsetCommit that has a transaction. */
#include "api/support/access.h"
#include "api/support/group_calls.h"
#include "api/support/txn_verification.h"
#include "handlers.h"

struct txn_commit {
    struct txn_offset_commit_request in;
    struct txn_offset_commit_response out;
    struct txn_verifications verifications;
    struct offset_commit_request asked;
    struct offset_commit_response given;
    enum kafka_error denial;
};

static void convert_topic(struct request *request, const struct txn_offset_commit_request_topic *in,
                          struct offset_commit_request_topic *asked,
                          struct offset_commit_response_topic *given)
{
    enum kafka_error denial = check_topic(request, OPERATION_READ, in->name);

    *asked = (struct offset_commit_request_topic){
        in->name,
        offset_commit_request_partition_array_create(&request->arena, in->partitions.count)};
    *given = (struct offset_commit_response_topic){
        in->name,
        offset_commit_response_partition_array_create(&request->arena, in->partitions.count)};
    for (size_t i = 0; i < in->partitions.count; i++) {
        const struct txn_offset_commit_request_partition *each = &in->partitions.items[i];

        asked->partitions.items[i] = (struct offset_commit_request_partition){
            each->partition_index, each->committed_offset, each->committed_leader_epoch, -1,
            each->committed_metadata};
        given->partitions.items[i] =
            (struct offset_commit_response_partition){each->partition_index, (int16_t)denial};
    }
}

static enum step ask_for_verification(struct request *request)
{
    struct txn_commit *commit = request_state(request);
    const struct txn_offset_commit_request *in = &commit->in;
    struct topic_place place = state_place(request, OFFSETS_TOPIC, in->group_id);

    commit->asked = (struct offset_commit_request){
        in->group_id,
        in->generation_id,
        in->member_id,
        in->group_instance_id,
        -1,
        offset_commit_request_topic_array_create(&request->arena, in->topics.count)};
    commit->given.topics =
        offset_commit_response_topic_array_create(&request->arena, in->topics.count);
    for (size_t i = 0; i < in->topics.count; i++)
        convert_topic(request, &in->topics.items[i], &commit->asked.topics.items[i],
                      &commit->given.topics.items[i]);
    commit->denial = check_txn(request, OPERATION_WRITE, in->transactional_id)
                         ?: check_group(request, OPERATION_READ, in->group_id);
    if (commit->denial == KAFKA_NONE && place.topic != NULL) {
        txn_verifications_add(&commit->verifications, request, place.topic, place.index,
                              (struct txn_id){in->producer_id, in->producer_epoch});
        txn_verifications_ask(&commit->verifications, request, in->transactional_id);
    }
    return STEP_NEXT;
}

static enum step ask_group(struct request *request)
{
    struct txn_commit *commit = request_state(request);
    const struct txn_verification *verified_txn = commit->verifications.first;
    struct group_call call = {group_commit, commit->in.group_id, &commit->asked, &commit->given,
                              .txn = verified_txn != NULL ? verified_txn->granted : NULL};

    call.error = verified_txn == NULL || verified_txn->is_in_doubt
                     ? KAFKA_COORDINATOR_LOAD_IN_PROGRESS
                     : verified_txn->error;
    groups_call(request, OPERATION_READ, call);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct txn_commit *commit = request_state(request);
    int16_t error = group_item_error(groups_first(request));

    commit->out.topics =
        txn_offset_commit_response_topic_array_create(&request->arena, commit->given.topics.count);
    for (size_t i = 0; i < commit->given.topics.count; i++) {
        const struct offset_commit_response_topic *given = &commit->given.topics.items[i];
        struct txn_offset_commit_response_topic *out = &commit->out.topics.items[i];

        *out = (struct txn_offset_commit_response_topic){
            given->name, txn_offset_commit_response_partition_array_create(
                             &request->arena, given->partitions.count)};
        for (size_t j = 0; j < given->partitions.count; j++)
            out->partitions.items[j] = (struct txn_offset_commit_response_partition){given->partitions.items[j].partition_index,
                (int16_t)((int)commit->denial ?: given->partitions.items[j].error_code ?: error)};
    }
    return STEP_REPLY;
}

const struct handler txn_offset_commit_handler = {HANDLER(txn_commit, groups_begin,
                                                          ask_for_verification, ask_group,
                                                          groups_send, groups_collect, answer),
                                                  .hurry = groups_hurry};
