/* The life cycle of a shard's part of stats/. */
#include "internal.h"

struct stats_state *stats_create(struct shard *shard)
{
    struct stats_state *stats = NEW(struct stats_state);

    if (shard->index == 0)
        stats->lag_poller = lag_poller_create(shard);
    return stats;
}

bool stats_stop(struct shard *shard)
{
    struct lag_poller *poller = stats_of(shard)->lag_poller;

    return poller == NULL || lag_poller_stop(poller);
}

void stats_destroy(struct shard *shard)
{
    struct stats_state *stats = stats_of(shard);

    if (stats->lag_poller != NULL)
        lag_poller_destroy(stats->lag_poller);
    lag_table_free(&stats->lag_table);
    free(stats);
}
