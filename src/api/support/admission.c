/* Reserves a decoded request's memory, on the request's shard. */
#include "admission.h"

#include "costs.h"
#include "millrace/base/logger.h"

enum {
    FIRST_ALLOWANCE_BYTES = 8 * KIB,
    /* An answer is also listed in the response and encoded, so 9/4 of an allowance is reserved. */
    RESERVED_QUARTERS = 9,
};

static bool refuse(struct request *request, int64_t size_bytes)
{
    request_warn(request,
                 "answering it would take over %" PRId64 " KiB, and one request may take %" PRId64
                 " KiB; ask for less at once, or raise queued.max.reply.bytes and memory.bytes",
                 size_bytes / KIB, exchange_most_work_bytes(&request->exchange) / KIB);
    request_clear(request);
    exchange_refuse(&request->exchange);
    return false;
}

static int64_t with_allowance(int64_t cost_bytes, int64_t allowance_bytes)
{
    return cost_bytes + allowance_bytes * RESERVED_QUARTERS / 4;
}

bool admission_ask(struct request *request, const struct wire_reader *reader)
{
    struct exchange *exchange = &request->exchange;
    struct cost cost = cost_of(request, reader);
    int64_t size_bytes = cost.size_bytes;

    if (cost.needs_allowance) {
        int64_t needed_bytes = request->needed_allowance_bytes;
        int64_t most_bytes =
            (exchange_most_work_bytes(exchange) - cost.size_bytes) / RESERVED_QUARTERS * 4;

        if (needed_bytes > most_bytes)
            return refuse(request, with_allowance(cost.size_bytes, needed_bytes));
        /*
         * The other shards stopped answering when the allowance ran out, so the real need may be
         * well above the one that they found.
         */
        request->allowance_bytes =
            clamp(3 * needed_bytes, FIRST_ALLOWANCE_BYTES, MAX(most_bytes, FIRST_ALLOWANCE_BYTES));
        atomic_store(&request->allowance_left_bytes, request->allowance_bytes);
        size_bytes = with_allowance(size_bytes, request->allowance_bytes);
    }
    switch (exchange_reserve(exchange, size_bytes)) {
    case ROOM_GRANTED:
        break;
    case ROOM_LATER:
        request_clear(request);
        return false;
    case ROOM_NEVER:
        return refuse(request, size_bytes);
    }
    request->reserved_bytes = size_bytes;
    if (cost.waits_for_group)
        exchange_park(exchange, size_bytes, WAITING_MOST);
    return true;
}

enum step admission_check_allowance(struct request *request)
{
    int64_t left_bytes = atomic_load(&request->allowance_left_bytes);

    if (left_bytes >= 0)
        return STEP_NEXT;
    request->needed_allowance_bytes = request->allowance_bytes - left_bytes;
    exchange_release(&request->exchange);
    return STEP_START_OVER;
}

void admission_audit(const struct request *request, int64_t used_bytes)
{
    if (used_bytes > request->reserved_bytes + request->reserved_bytes / 4 + MIB)
        logger_warn_limited("a %s request took %" PRId64 " KiB, but only %" PRId64
                            " KiB were reserved for it",
                            request->api->name, used_bytes / KIB, request->reserved_bytes / KIB);
}
