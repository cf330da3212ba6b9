/*
 * What the controller decides, as pure functions that change a draft of one partition's state.
 * The result is committed against the revision that it was drafted from, so a stale view of the
 * partition changes nothing, and a stale view of the brokers can cost availability but no record.
 */
#pragma once

#include "millrace/metadata/image.h"
#include "millrace/protocol/errors.h"

struct cluster_view {
    const struct roster *roster;
    /* Every lease may just have been lost at once, so a broker without one is not yet dead. */
    bool is_in_grace_period;
    bool elects_preferred; /* leadership is to return to each partition's first replica */
};

/* Drafts a new partition. False if no broker may take it. */
MUST_CHECK bool controller_place(const struct roster *roster, const struct topic *topic,
                                 int32_t index, struct partition_draft *draft);

/* Brings a draft into line with the brokers and the topic's settings, as far as one write can. */
void controller_review(const struct cluster_view *view, const struct topic *topic, int32_t index,
                       struct partition_state *state);

/* An operator's requests. Each changes the draft only if it returns KAFKA_NONE. */
enum kafka_error controller_elect_preferred(const struct roster *roster, const struct topic *topic,
                                            struct partition_state *state);
enum kafka_error controller_allow_loss(const struct roster *roster, struct partition_state *state);
void controller_move(struct partition_state *state, const int32_t *ids, size_t count);
enum kafka_error controller_cancel_move(const struct roster *roster, const struct topic *topic,
                                        struct partition_state *state);

/* Why these cannot be a partition's replicas, as static text, or NULL. */
const char *replicas_problem(const struct roster *roster, const int32_t *ids, size_t count);

/* Whether a broker that is stopping would do the partition a favour by waiting. */
bool controller_will_hand_over(const struct roster *roster, const struct partition_state *state,
                               int32_t id);
