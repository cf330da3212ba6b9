/*
 * The memory that a broker's clients may hold, shared by all of its shards. It is divided into
 * pools, so that small requests never wait for large ones, and running requests never for waiting
 * ones.
 */
#pragma once

#include "millrace/base/common.h"

/* A budget's pools are in order of size. What does not fit in its own may use a later one. */
enum pool_id {
    POOL_SMALL_REQUESTS,
    POOL_USUAL_REQUESTS,
    POOL_LARGE_REQUESTS,
    POOL_SMALL_REPLIES,
    POOL_USUAL_REPLIES,
    POOL_LARGE_REPLIES,
    POOL_WAITING,
    POOL_COUNT,
};

/* What one holder has of one pool. All zeroes is nothing. */
struct charge {
    int64_t size_bytes;
    enum pool_id pool;
};

/*
 * How full the waiting pool may become, in eighths, before an exchange is refused a place in it.
 * Those that have another way to wait are refused first.
 */
enum waiting_share {
    WAITING_IF_PLENTIFUL = 1, /* for a fetch that could drop its decoded form instead */
    WAITING_IF_SPARE = 4,     /* for a request that could stay in its present pool */
    WAITING_MOST = 7,
    WAITING_ALL = 8,
};

struct budget_limits {
    int64_t request_bytes; /* for frames */
    int64_t reply_bytes;   /* for the work of answering them, and for the replies */
    int64_t waiting_bytes;
    int64_t max_frame_bytes;
    int64_t shard_count;
};

/* Release the result with free(), after destroying the servers that use it. */
struct budgets *budgets_create(struct budget_limits limits);
