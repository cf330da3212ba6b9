/* Foresees what the controller will do with a partition when brokers leave. Any thread may ask. */
#pragma once

#include "millrace/metadata/image.h"

/* In order of gravity. A partition gets the gravest that applies. */
enum decommission_effect {
    EFFECT_MOVES,
    /* These two need the operator's consent. */
    EFFECT_SHRINKS,
    EFFECT_WAITS, /* for a broker that is down, and shrinks if that is decommissioned too */
    /* These forbid the decommission. */
    EFFECT_BELOW_MINIMUM, /* it would have fewer replicas than the min.insync.replicas that is set
                           */
    EFFECT_BELOW_FACTOR,  /* or than the replication factor that its topic names */
    EFFECT_NO_COPY,       /* only brokers that are down have all of its records */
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
