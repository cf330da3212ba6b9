/*
 * The controller's decisions, as pure functions that change a draft of one partition's state. Any
 * thread may call them. The caller commits the result against the revision that it was drafted
 * from. So a stale view of the partition changes nothing, and a stale view of the brokers can cost
 * availability but never a record.
 */
#pragma once

#include "millrace/metadata/image.h"
#include "millrace/protocol/errors.h"

struct cluster_view {
    const struct roster *roster;
    /*
     * The store may just have been down and every lease lost, so a broker without one is not yet
     * dead.
     */
    bool is_in_grace_period;
    /* Leadership is to return to each partition's preferred leader, which is its first replica. */
    bool elects_preferred;
};

/*
 * Drafts a new partition, with its replicas and its first leader. False if no broker may take it.
 */
MUST_CHECK bool controller_place(const struct roster *roster, const struct topic *topic,
                                 int32_t index, struct partition_draft *draft);

/*
 * Brings a draft into line with the brokers and the topic's settings, as far as one write can: it
 * updates the ISR, elects a leader or asks for a handover, and starts or finishes a reassignment.
 * The leader epoch rises by at most one.
 */
void controller_review(const struct cluster_view *view, const struct topic *topic, int32_t index,
                       struct partition_state *state);

/*
 * An operator's requests: a preferred election, an unclean election, a reassignment, and the
 * cancelling of one. Those that return an error change the draft only if it is KAFKA_NONE.
 */
enum kafka_error controller_elect_preferred(const struct roster *roster, const struct topic *topic,
                                            struct partition_state *state);
enum kafka_error controller_allow_loss(const struct roster *roster, struct partition_state *state);
void controller_move(struct partition_state *state, const int32_t *ids, size_t count);
enum kafka_error controller_cancel_move(const struct roster *roster, const struct topic *topic,
                                        struct partition_state *state);

/* Why these cannot be a partition's replicas, as static text, or NULL. */
const char *replicas_problem(const struct roster *roster, const int32_t *ids, size_t count);

/*
 * Whether a broker that is stopping should wait, because other replicas can take its place as the
 * partition's leader or in its ISR.
 */
bool controller_will_hand_over(const struct roster *roster, const struct partition_state *state,
                               int32_t id);
