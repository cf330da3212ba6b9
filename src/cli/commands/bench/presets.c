/*
 * The named workloads. Those that run flat out have the shapes of bench/compare's rows.
 *
 * The paced ones imitate its real clients. A client that lingers for 10 ms sends what has arrived
 * meanwhile, so the batches in a request follow from each producer's rate.
 */
#include "bench.h"

#define PACED "warm-up=5s duration=30s "
#define LOG_LINES PACED "arrivals=random payload=log record-size=200 fetch-sessions=on "
#define SMALL_CLIENTS LOG_LINES "codec=snappy batch-size=1 consumers=1 groups=1 "

const char *const bench_mode_names[] = {
    [LOAD_PRODUCE] = "produce",
    [LOAD_FETCH] = "fetch",
    [LOAD_END_TO_END] = "end-to-end",
    [BENCH_FIRST_PRESET] = "bulk",
    "keyed",
    "single",
    "zipped",
    "tail",
    "latency",
    "quiet",
    "hosts",
    "services",
    "aggregators",
    NULL,
};

/* These are in the order of the names. */
static const char *const presets[] = {
    "record-size=1KiB batch-size=1MiB partitions=16 producers=4",
    "key-size=10 record-size=190 batch-size=2KiB partitions=1000 producers=100 "
    "batches-per-request=16",
    "record-size=200 batch-size=1 partitions=16 producers=500",
    "record-size=200 batch-size=64KiB partitions=16 producers=4 payload=log codec=lz4",
    "record-size=1KiB batch-size=1MiB partitions=16 producers=4 consumers=3",
    PACED "record-size=1KiB batch-size=16KiB partitions=16 producers=4 consumers=1 rate=50k",
    SMALL_CLIENTS "key-size=10 partitions=6 producers=30 rate=3k batches-per-request=2",
    SMALL_CLIENTS "key-size=10 partitions=48 producers=300 rate=25k batches-per-request=2",
    SMALL_CLIENTS "partitions=900 producers=30 rate=25k batches-per-request=9",
    LOG_LINES "codec=lz4 batch-size=64KiB partitions=12 producers=6 rate=250k",
};

_Static_assert(COUNT_OF(bench_mode_names) == BENCH_FIRST_PRESET + COUNT_OF(presets) + 1,
               "every preset has a name");

const char *bench_preset_options(int mode)
{
    CHECK(mode >= BENCH_FIRST_PRESET && (size_t)mode < BENCH_FIRST_PRESET + COUNT_OF(presets));
    return presets[mode - BENCH_FIRST_PRESET];
}
