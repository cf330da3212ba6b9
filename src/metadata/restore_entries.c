/* The entries that order copies of the metadata, and those through which brokers restore it. */
#include "json.h"
#include "millrace/metadata/restoring.h"

/* A positive number from a JSON object, or 0 if it is missing or damaged. */
static int64_t number_in(struct slice value, const char *name)
{
    json_t *json = json_of_text(value);
    int64_t number = json_integer_value(json_object_get(json, name));

    json_decref(json);
    /* The bound keeps sums over a damaged store from overflowing. */
    return number > 0 && number < (int64_t)1 << 48 ? number : 0;
}

/* Takes the value's reference. */
static void put(struct store_batch *batch, const struct catalog *store, struct key key,
                json_t *value)
{
    store_batch_put(batch, key, json_to_text(&batch->arena, value),
                    catalog_get(store, key.text).revision);
}

struct metadata_version metadata_version_of(const struct catalog *catalog)
{
    struct metadata_version version = {
        .generation = number_in(catalog_get(catalog, GENERATION_KEY).value, "number"),
        .revision = catalog->revision,
    };

    CATALOG_EACH(entry, catalog, CHANGES_PREFIX)
        version.changes += number_in(entry->stored.value, "count");
    return version;
}

int64_t generation_first_changes(const struct catalog *catalog)
{
    return number_in(catalog_get(catalog, GENERATION_KEY).value, "changes");
}

void generation_put(struct store_batch *batch, const struct catalog *store,
                    struct metadata_version version)
{
    put(batch, store, key_format(GENERATION_KEY),
        json_pack("{s:I, s:I}", "number", (json_int_t)version.generation, "changes",
                  (json_int_t)version.changes));
}

void changes_put_next(struct store_batch *batch, const struct catalog *store, int32_t node_id)
{
    struct key key = key_format(CHANGES_PREFIX "%d", node_id);
    json_int_t count = number_in(catalog_get(store, key.text).value, "count") + 1;

    put(batch, store, key, json_pack("{s:I}", "count", count));
}

bool changes_exceed(const struct store_entry *entry, struct slice value)
{
    return key_has_prefix(entry->key, CHANGES_PREFIX) &&
           number_in(entry->value, "count") > number_in(value, "count");
}

bool marker_find(const struct catalog *store, struct restore_marker *marker)
{
    json_t *json = json_of_text(catalog_get(store, RESTORE_KEY).value);
    const char *id;
    int stage = RESTORE_COLLECTING;
    bool found = json_unpack(json, "{s:s, s:i}", "cluster", &id, "stage", &stage) == 0 &&
                 json_parse_id(id, &marker->cluster_id) && stage >= RESTORE_COLLECTING &&
                 stage <= RESTORE_WRITTEN;

    marker->stage = found ? stage : RESTORE_COLLECTING;
    json_decref(json);
    return found;
}

void marker_put(struct store_batch *batch, const struct catalog *store,
                struct restore_marker marker)
{
    put(batch, store, key_format(RESTORE_KEY),
        json_pack("{s:s, s:i}", "cluster", uuid_format(marker.cluster_id).text, "stage",
                  (int)marker.stage));
}

struct restore_offer offer_find(const struct catalog *store, int32_t node_id, struct arena *arena)
{
    struct slice value = catalog_get(store, key_format(OFFERS_PREFIX "%d", node_id).text).value;

    if (slice_equal(value, slice_of_text(ABSENT_OFFER)))
        return (struct restore_offer){.status = OFFER_ABSENT};

    json_t *json = json_of_text(value), *brokers = NULL;
    json_int_t ticket, generation, changes, revision;
    int admitted, has_copy, is_ahead, has_lost_changes;
    struct restore_offer offer = {.status = OFFER_NONE};

    if (json_unpack(json, "{s:I, s:b, s:b, s:[I, I, I], s:b, s:b, s:o}", "ticket", &ticket,
                    "admitted", &admitted, "has_copy", &has_copy, "version", &generation, &changes,
                    &revision, "ahead", &is_ahead, "lost_changes", &has_lost_changes, "brokers",
                    &brokers) == 0) {
        offer = (struct restore_offer){
            .status = admitted ? OFFER_ADMITTED : OFFER_OPEN,
            .ticket = ticket,
            .has_copy = has_copy,
            .version = {.generation = generation, .changes = changes, .revision = revision},
            .is_ahead = is_ahead,
            .has_lost_changes = has_lost_changes,
        };
        offer.brokers = json_unpack_ids(brokers, arena, &offer.broker_count);
    }
    json_decref(json);
    return offer;
}

void offer_put(struct store_batch *batch, const struct catalog *store, int32_t node_id,
               const struct restore_offer *offer)
{
    CHECK(offer->status == OFFER_OPEN || offer->status == OFFER_ADMITTED);
    put(batch, store, key_format(OFFERS_PREFIX "%d", node_id),
        json_pack("{s:I, s:b, s:b, s:[I, I, I], s:b, s:b, s:o}", "ticket",
                  (json_int_t)offer->ticket, "admitted", offer->status == OFFER_ADMITTED,
                  "has_copy", offer->has_copy, "version", (json_int_t)offer->version.generation,
                  (json_int_t)offer->version.changes, (json_int_t)offer->version.revision, "ahead",
                  offer->is_ahead, "lost_changes", offer->has_lost_changes, "brokers",
                  json_pack_ids(offer->brokers, offer->broker_count)));
}
