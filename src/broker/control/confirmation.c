/*
 * Decides, on the control thread, when a broker that has started may believe that a shared store is
 * current. A broker that was down when a snapshot was taken cannot tell that snapshot from the
 * present. Until the store is confirmed, it expires nothing, and as the controller it elects no
 * leader that could start a second history of a partition.
 *
 * Every start compares the store with that broker's own copy, so a broker that has started has
 * verified it. The store is confirmed once more than half of the brokers have, or once
 * CONFIRMED_KEY has been written since this run began. Brokers that have confirmed the store write
 * that key for those that start later, and an operator may write it too.
 */
#include "internal.h"
#include "millrace/base/logger.h"

#define CONFIRMED_KEY "confirmed"

enum {
    CHECK_MS = 1000,
    CHECKS_PER_WARNING = 60,
    /* Allows for etcd's minimum lease, and for its extending every lease when it starts. */
    LEASE_EXTENSION_MS = 5000,
};

/*
 * Whether a broker has checked the store against its own copy: it has registered since this run
 * did, or it is running. A snapshot brings leases back, so being alive counts only once any such
 * lease must have expired.
 */
static bool has_verified(const struct control *control, const struct cluster_member *member)
{
    const struct confirmation *confirmation = &control->confirmation;

    return member->revision >= confirmation->start_revision ||
           (member->alive && confirmation->trusts_leases);
}

/* How many more brokers must verify the store for a majority. It may be negative. */
static int32_t count_missing(const struct control *control)
{
    const struct roster *roster = control->image->roster;
    int32_t staying = roster_count_staying(roster), missing = staying > 0 ? staying / 2 + 1 : 0;

    VECTOR_EACH(member, roster)
        missing -= !member->leaving && has_verified(control, member);
    return missing;
}

/*
 * Any history that the store has lost began with a leader that was in sync or eligible. If all of
 * those brokers have verified the store, this partition has no such history.
 */
bool confirmation_covers(const struct control *control, const struct partition_state *state)
{
    if (broker_is_confirmed(control->broker))
        return true;
    VECTOR_EACH(entry, state) {
        const struct cluster_member *member = roster_find(control->image->roster, entry->id);

        if (entry->status != REPLICA_OUT && member != NULL && !has_verified(control, member))
            return false;
    }
    return true;
}

void confirmation_advance(struct control *control)
{
    struct confirmation *confirmation = &control->confirmation;
    const struct cluster_member *self = control_self(control);

    if (broker_is_confirmed(control->broker) || self == NULL)
        return;
    confirmation->start_revision = MIN(confirmation->start_revision, self->revision);
    if (count_missing(control) > 0 &&
        catalog_get(&control->catalog, CONFIRMED_KEY).revision < confirmation->start_revision)
        return;
    /* Only a broker that has warned of the wait says that it is over. */
    if (confirmation->check_count > 0)
        logger_info("etcd is confirmed to be current; elections and retention go on");
    atomic_store(&control->broker->doubts_store, false);
    timer_stop(control->loop, &confirmation->check);
    control->controller.reviews_all = true;
}

/*
 * Writes CONFIRMED_KEY for a broker that has registered since it was last written. So that few
 * brokers race to do it, the controller does it for the others, and they do it only for the
 * controller.
 */
void confirmation_plan(struct control *control, struct store_batch *batch)
{
    const struct roster *roster = control->image->roster;
    int64_t revision = catalog_get(&control->catalog, CONFIRMED_KEY).revision;

    if (!control->store->is_shared || !broker_is_confirmed(control->broker))
        return;
    VECTOR_EACH(member, roster) {
        if (member->id != control->broker->node.id && member->alive && !member->stopping &&
            member->revision > revision &&
            (control->controller.is_controller || member->id == roster->controller_id)) {
            store_batch_put(batch, key_format(CONFIRMED_KEY), slice_of_text("yes"), revision);
            return;
        }
    }
}

static void on_check(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, confirmation.check);
    struct confirmation *confirmation = &control->confirmation;
    const struct config *config = control->broker->options.config;

    if (confirmation->check_count++ % CHECKS_PER_WARNING == 0)
        logger_warn("too few brokers have started to confirm that etcd is not an old snapshot. "
                    "Until %d more of the %d do, no records or offsets expire, and partitions that "
                    "others may have led have no leader. If they will not, and etcd has not been "
                    "restored, run: etcdctl put %s" CONFIRMED_KEY " yes",
                    MAX(count_missing(control), 1), roster_count_staying(control->image->roster),
                    config->etcd.prefix);
    if (!confirmation->trusts_leases &&
        confirmation->check_count * CHECK_MS >=
            2 * config->session_timeout_ms + LEASE_EXTENSION_MS &&
        control_store_problem(control) == NULL) {
        confirmation->trusts_leases = true;
        control->controller.reviews_all = true;
        control_wake(control);
    }
    timer_start(control->loop, timer, CHECK_MS);
}

void confirmation_init(struct control *control)
{
    control->confirmation =
        (struct confirmation){.start_revision = INT64_MAX, .check.fire = on_check};
    atomic_store(&control->broker->doubts_store, control->store->is_shared);
}

void confirmation_start(struct control *control)
{
    if (!broker_is_confirmed(control->broker))
        timer_start(control->loop, &control->confirmation.check, CHECK_MS);
}
