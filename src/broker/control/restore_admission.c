/*
 * A running broker's part in the restore protocol of startup/restore.c, on the control thread. If a
 * broker starts with etcd.restored=true while the cluster is running, the setting is a leftover.
 * Any running broker then admits its offer, so that it does not wait for a restore.
 */
#include "internal.h"

void restore_plan_admissions(struct control *control, struct store_batch *batch)
{
    struct catalog *catalog = &control->catalog;

    if (!catalog->has_new_offers)
        return;
    /* No offer is admitted once some broker has found that a restore is needed. */
    batch->fence =
        (struct store_change){.key = RESTORE_KEY, .revision = STORE_ABSENT, .only_checks = true};
    CATALOG_EACH(entry, catalog, OFFERS_PREFIX) {
        int32_t id = key_node_id(entry->stored.key);
        struct restore_offer offer = offer_find(catalog, id, &batch->arena);

        /* A broker that was declared absent must not still count as such in a later restore. */
        if (offer.status == OFFER_ABSENT)
            store_batch_put(batch, key_format(OFFERS_PREFIX "%d", id), slice_of(NULL, 0),
                            entry->stored.revision);
        if (offer.status != OFFER_OPEN)
            continue;
        offer.status = OFFER_ADMITTED;
        offer_put(batch, catalog, id, &offer);
    }
    /* The commit may fail, so the offers are looked at again until none needs a change. */
    catalog->has_new_offers = batch->changes.count > 0;
}
