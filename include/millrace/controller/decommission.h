/*
 * Forecasts what the controller will do with a partition when brokers are decommissioned. It is a
 * pure function, for any thread.
 */
#pragma once

#include "millrace/metadata/image.h"

/* From the mildest to the worst. A partition gets the worst that applies. */
enum decommission_effect {
    EFFECT_MOVES, /* Its replicas move to other brokers. */

    /* These two need the operator's consent. */
    EFFECT_SHRINKS, /* It ends up with fewer replicas. */
    EFFECT_WAITS,   /* Its move waits for a broker that is down or sick. */

    /* These three forbid the decommission. */
    EFFECT_BELOW_MINIMUM, /* It would have fewer replicas than its min.insync.replicas. */
    EFFECT_BELOW_FACTOR, /* It would have fewer than the replication factor that its topic names. */
    EFFECT_NO_COPY,      /* Only brokers that are down have all of its records. */
    EFFECT_COUNT,
};

struct partition_forecast {
    enum decommission_effect effect;
    int32_t replicas[ENTRIES_MAX]; /* once it has moved as far as it can for now */
    size_t replica_count;
};

/*
 * The roster must show the brokers as leaving already. False if the partition has no replica on any
 * of them.
 */
MUST_CHECK bool controller_forecast(const struct roster *roster, const struct topic *topic,
                                    int32_t index, struct partition_forecast *forecast);
