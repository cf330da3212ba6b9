/*
 * WriteTxnMarkers, as `kafka-transactions.sh abort` sends it to end a hanging transaction. It can
 * only abort. Brokers do not use it, since they send each other their markers with RunTxnRpcs.
 */
#include "api/support/access.h"
#include "api/support/calls.h"
#include "handlers.h"
#include "millrace/broker/txn_rpc.h"
#include "millrace/storage/transactions.h"

struct abort_item {
    struct partition_call call;
    struct txn_rpc rpc;
    int16_t *error;
};

struct write_markers {
    struct write_txn_markers_request in;
    struct write_txn_markers_response out;
    struct calls calls;
};

static void on_written(struct txn_rpc *rpc)
{
    struct abort_item *item = CONTAINER_OF(rpc, struct abort_item, rpc);

    *item->error = (int16_t)rpc->error;
    partition_call_finish(&item->call);
}

static void abort_on_owner(struct partition_call *call, struct shard *owner)
{
    struct abort_item *item = CONTAINER_OF(call, struct abort_item, call);
    const struct partition *partition = partition_find(owner, call->id);
    struct txn_id *txn = &item->rpc.txn;

    item->rpc.error = partition_check(partition, -1);
    if (item->rpc.error == KAFKA_NONE && log_open_epoch(partition->log, txn->producer_id) < 0)
        item->rpc.error = KAFKA_INVALID_TXN_STATE;
    if (item->rpc.error != KAFKA_NONE) {
        on_written(&item->rpc);
        return;
    }
    /* The log lacks the open transaction's serial, but that is after the last one that ended. */
    txn->serial = sequence_after(log_last_serial(partition->log, txn->producer_id), 1);
    item->rpc.to = call->id;
    txn_rpc_run_here(owner, &item->rpc);
}

static void prepare_topic(struct request *request,
                          const struct write_txn_markers_request_marker *marker, size_t number,
                          struct write_txn_markers_response_topic *out)
{
    struct write_markers *write = request_state(request);
    const struct write_txn_markers_request_topic *in = &marker->topics.items[number];
    const struct topic *topic = image_find(request->shard->image, in->name);
    enum kafka_error refusal = request_may_on_cluster(request, OPERATION_CLUSTER_ACTION)
                                   ? KAFKA_NONE
                                   : check_cluster(request, OPERATION_ALTER);

    if (refusal == KAFKA_NONE && (marker->transaction_result || marker->producer_epoch < 0))
        refusal = KAFKA_INVALID_REQUEST;
    *out = (struct write_txn_markers_response_topic){
        .name = in->name,
        .partitions = write_txn_markers_response_partition_array_create(
            &request->arena, in->partition_indexes.count)};
    for (size_t i = 0; i < in->partition_indexes.count; i++) {
        struct abort_item *item = ARENA_NEW(&request->arena, struct abort_item, 1);

        item->rpc = (struct txn_rpc){
            .kind = TXN_RPC_WRITE_MARKER,
            .txn = {.producer_id = marker->producer_id, .epoch = marker->producer_epoch},
            .done = on_written};
        item->error = &out->partitions.items[i].error_code;
        out->partitions.items[i].partition_index = in->partition_indexes.items[i];
        *item->error = (int16_t)(refusal
                                     ?: calls_add(request->shard, &write->calls, &item->call, topic,
                                                  in->partition_indexes.items[i]));
    }
}

static enum step ask_owners(struct request *request)
{
    struct write_markers *write = request_state(request);

    write->out.markers =
        write_txn_markers_response_marker_array_create(&request->arena, write->in.markers.count);
    for (size_t i = 0; i < write->in.markers.count; i++) {
        const struct write_txn_markers_request_marker *in = &write->in.markers.items[i];
        struct write_txn_markers_response_marker *out = &write->out.markers.items[i];

        *out = (struct write_txn_markers_response_marker){
            .producer_id = in->producer_id,
            .topics =
                write_txn_markers_response_topic_array_create(&request->arena, in->topics.count)};
        for (size_t j = 0; j < in->topics.count; j++)
            prepare_topic(request, in, j, &out->topics.items[j]);
    }
    calls_send_each(&write->calls, request, abort_on_owner);
    return STEP_NEXT;
}

const struct handler write_txn_markers_handler = {HANDLER(write_markers, ask_owners, step_reply)};
