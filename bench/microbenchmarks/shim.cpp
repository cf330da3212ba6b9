#include "shim.h"

#include <benchmark/benchmark.h>

struct micro {
    benchmark::State &state;
};

void micro_register(const char *name, void (*run)(micro *, int64_t), int64_t argument)
{
    benchmark::RegisterBenchmark(name, [=](benchmark::State &state) {
        micro handle{state};

        run(&handle, argument);
    });
}

/* All iterations form one batch, so the timed loop never calls into C++. */
int64_t micro_start(micro *handle)
{
    benchmark::State &state = handle->state;

    return state.KeepRunningBatch(state.max_iterations) ? state.max_iterations : 0;
}

void micro_stop(micro *handle, micro_work work)
{
    benchmark::State &state = handle->state;

    state.KeepRunning(); /* finds no iterations left, and stops the clock */
    if (work.bytes > 0)
        state.SetBytesProcessed(state.iterations() * work.bytes);
    if (work.items > 0)
        state.SetItemsProcessed(state.iterations() * work.items);
}

BENCHMARK_MAIN();
