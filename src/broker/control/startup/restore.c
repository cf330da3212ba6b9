/*
 * Rebuilds a shared store that has lost changes from the newest of the brokers' copies. It runs at
 * start-up, before any log is opened or any client let in, so nothing ever acts on older metadata.
 * Brokers talk only through the store, and a step that must wait ends this attempt to start.
 *
 *   1. A broker that starts with etcd.restored=true puts an offer, which describes its copy. If the
 *      copy is ahead of the store it also puts the marker, which stops any broker that is running.
 *   2. If there is no marker and some broker is running, the setting is a leftover. The running
 *      broker admits the offer, and the start goes on.
 *   3. Otherwise they wait until every broker that the newest copy names has made an offer, or the
 *      operator has declared it absent. The store's own contents count as a copy too.
 *   4. The holder of the newest copy writes it to the store, and starts a new generation.
 *   5. Each broker adds any replica that the store does not know it to have, and admits its own
 *      offer. Once none is open, the marker is removed and they all start.
 *
 * Every commit is fenced by the marker's revision, and every step can be repeated after a crash.
 */
#include "millrace/base/logger.h"
#include "millrace/storage/metadata_file.h"
#include "startup.h"

#include <errno.h>

/* A message lists at most this many brokers. */
enum { NAMED_BROKERS = 20 };

/* The state of one step. Each step reads the store afresh. */
struct restore {
    struct broker *broker;
    struct store *store;
    int32_t node_id;
    /* The whole store, or only the keys that say what to do next. */
    struct catalog stored;
    struct catalog copy;
    bool has_marker;
    struct restore_marker marker;
    struct store_batch batch;
    struct arena arena;
    struct error *error;
};

enum restore_progress {
    PROGRESS_STOPPED,  /* This attempt to start ends, and the error says why. */
    PROGRESS_MADE,     /* The store has changed, so it is read again for the next step. */
    PROGRESS_ADMITTED, /* The start may go on. */
};

#define EACH_OFFER(entry, catalog) CATALOG_EACH(entry, catalog, OFFERS_PREFIX)

static enum restore_progress wait_for(struct restore *restore, struct slice what)
{
    error_describe(restore->error, 0, "restoring the metadata: %.*s", SLICE_PRINT(what));
    restore->error->code = EINPROGRESS;
    return PROGRESS_STOPPED;
}

static struct restore_offer offer_of(struct restore *restore, int32_t node_id)
{
    return offer_find(&restore->stored, node_id, &restore->arena);
}

static bool read_copy(struct disk *disk, const struct folder *folder, struct catalog *copy,
                      struct error *error)
{
    byte_vector contents = {0};
    bool ok = metadata_file_read(disk, folder, &contents, error) &&
              (copy_unpack(packed(&contents), copy) ||
               error_set(error, "%s/" METADATA_FILE_PATH " is damaged", folder->path));

    VECTOR_FREE(&contents);
    return ok;
}

static bool is_later(const struct catalog *a, const struct catalog *b)
{
    struct metadata_version ours = metadata_version_of(a), theirs = metadata_version_of(b);

    return ours.generation != theirs.generation ? ours.generation > theirs.generation
                                                : ours.revision > theirs.revision;
}

/*
 * Fills an empty catalog from the newest copy in any log folder, if there is one. After a failure
 * it has the newest that could be read.
 */
static bool read_newest_copy(const struct broker *broker, struct catalog *copy, struct error *error)
{
    struct disk *disk = loop_io(broker->options.control)->disk;
    bool ok = true;

    for (size_t i = 0; i < broker->options.config->log_dir_count; i++) {
        struct catalog found = {0};
        struct error problem;

        if (!read_copy(disk, &broker->options.folders[i], &found, &problem)) {
            *error = problem;
            ok = false;
        }
        if (is_later(&found, copy)) {
            catalog_free(copy);
            *copy = found;
        } else {
            catalog_free(&found);
        }
    }
    return ok;
}

static struct uuid cluster_id_in(const struct catalog *catalog)
{
    struct cluster_entry cluster = {0};

    return decode_cluster(catalog_get(catalog, CLUSTER_KEY).value, &cluster) ? cluster.id
                                                                             : (struct uuid){0};
}

static bool read_keys(struct restore *restore, const char *prefix)
{
    struct store_entries list = {0};
    bool ok = restore->store->list(restore->store, prefix, &list, restore->error);

    VECTOR_EACH(entry, &list.all)
        catalog_set(&restore->stored, entry);
    restore->stored.revision = list.revision;
    store_entries_free(&list);
    return ok;
}

/*
 * Reads the keys that decide the next step. Waiting brokers poll this several times a second, so it
 * leaves out the topics and their partitions.
 */
static bool read_outline(struct restore *restore)
{
    static const char *const prefixes[] = {RESTORE_KEY, CLUSTER_KEY, GENERATION_KEY, CHANGES_PREFIX,
                                           MEMBERS_PREFIX};

    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (!read_keys(restore, prefixes[i]))
            return false;
    restore->has_marker = marker_find(&restore->stored, &restore->marker);
    if (!restore->has_marker)
        restore->marker.cluster_id = cluster_id_in(&restore->stored);
    return true;
}

/*
 * Reads the whole store and this broker's copy. The marker keeps the revision that it had in the
 * outline, so that a decision made from the outline fails if the marker has changed since.
 */
static bool read_everything(struct restore *restore)
{
    struct store_entry marker = catalog_get(&restore->stored, RESTORE_KEY);

    if (marker.value.data != NULL)
        marker.value = arena_copy(&restore->arena, marker.value);
    marker.key = RESTORE_KEY;
    catalog_free(&restore->stored);
    restore->stored = (struct catalog){0};
    if (!read_keys(restore, ""))
        return false;
    catalog_set(&restore->stored, &marker);
    if (read_newest_copy(restore->broker, &restore->copy, restore->error))
        return true;

    struct error cause = *restore->error;

    return error_set(restore->error,
                     "%s, and may be the newest copy of the metadata. To restore etcd from the "
                     "other copies and the snapshot, move that file away",
                     cause.text);
}

/* Returns the revision of the last commit. A conflict only means that the store is read again. */
static int64_t commit(struct restore *restore)
{
    restore->batch.fence = (struct store_change){
        .key = RESTORE_KEY,
        .revision = catalog_get(&restore->stored, RESTORE_KEY).revision,
        .only_checks = true,
    };

    int64_t outcome = store_batch_commit(&restore->batch, restore->store, restore->error);

    store_batch_free(&restore->batch);
    return outcome;
}

static enum restore_progress progress_of(int64_t outcome)
{
    return outcome == STORE_FAILED ? PROGRESS_STOPPED : PROGRESS_MADE;
}

static void put_removal(struct restore *restore, const struct store_entry *entry)
{
    store_batch_put(&restore->batch, key_format("%.64s", entry->key), slice_of(NULL, 0),
                    entry->revision);
}

static bool is_same_copy(const struct restore_offer *a, const struct restore_offer *b)
{
    return a->has_copy == b->has_copy && a->version.generation == b->version.generation &&
           a->version.revision == b->version.revision;
}

/* Gives the key of the log's partition. False if the store does not have that partition's topic. */
static bool identify_log(struct restore *restore, const struct partition_folder *log,
                         struct key *key)
{
    struct topic_definition topic;
    struct key topic_key = key_format(TOPICS_PREFIX "%.*s", TOPIC_NAME_MAX_BYTES, log->topic);
    struct arena arena = {0};
    bool is_known =
        decode_topic(catalog_get(&restore->stored, topic_key.text).value, &arena, &topic) &&
        uuid_equal(topic.id, log->topic_id) && log->partition < topic.partition_count;

    arena_free(&arena);
    *key = key_of_partition(log->topic_id, log->partition);
    return is_known;
}

/*
 * Adds this broker to the replicas of a partition that it has files of, unless its own copy already
 * lists it. In that case the restored metadata has the replica too, or has reassigned it on
 * purpose. Otherwise the replica is newer than the copy, and perhaps than every copy, so it may
 * hold the only records.
 */
static void claim_log(void *argument, const struct partition_folder *log)
{
    struct restore *restore = argument;
    struct partition_draft known;
    struct key key;

    if (identify_log(restore, log, &key) &&
        !(decode_partition(catalog_get(&restore->copy, key.text).value, &known) &&
          partition_entry(&known.state, restore->node_id) != NULL))
        restoring_put_replica(&restore->batch, &restore->stored, key, restore->node_id);
}

/* Step 5, for this broker. */
static enum restore_progress claim_replicas(struct restore *restore, struct restore_offer offer)
{
    const struct broker_options *options = &restore->broker->options;

    for (size_t i = 0; i < options->config->log_dir_count; i++)
        if (!folder_visit_logs(&options->folders[i], loop_io(options->control)->disk, claim_log,
                               restore, restore->error))
            return PROGRESS_STOPPED;
    offer.status = OFFER_ADMITTED;
    offer_put(&restore->batch, &restore->stored, restore->node_id, &offer);
    return progress_of(commit(restore));
}

/*
 * Step 1. If the store has been written already and this copy adds nothing, it goes on to step 5.
 */
static enum restore_progress make_offer(struct restore *restore)
{
    if (!read_everything(restore))
        return PROGRESS_STOPPED;

    struct restore_offer earlier = offer_of(restore, restore->node_id);
    struct restore_offer offer = offer_describe(&restore->copy, &restore->stored, &restore->arena);
    bool is_written = restore->marker.stage == RESTORE_WRITTEN;

    offer.ticket = restore->broker->options.ticket;
    if (is_written && !offer.is_ahead)
        return claim_replicas(restore, offer);
    if (earlier.status == OFFER_OPEN && !is_written && is_same_copy(&earlier, &offer)) {
        /* The store may be partly rewritten by now, so the earlier comparison with it stands. */
        offer.is_ahead |= earlier.is_ahead;
        offer.has_lost_changes |= earlier.has_lost_changes;
    } else if (earlier.status == OFFER_OPEN || is_written) {
        /* A snapshot has brought back an earlier restore. Brokers that wait will offer again. */
        EACH_OFFER(entry, &restore->stored)
            if (key_node_id(entry->stored.key) != restore->node_id)
                put_removal(restore, &entry->stored);
    }
    offer_put(&restore->batch, &restore->stored, restore->node_id, &offer);
    if (offer.is_ahead && (!restore->has_marker || is_written))
        marker_put(&restore->batch, &restore->stored,
                   (struct restore_marker){.cluster_id = cluster_id_in(&restore->copy),
                                           .stage = RESTORE_COLLECTING});
    return progress_of(commit(restore));
}

/* Step 4. The source is this broker's copy or, if no copy is newer, the store's own contents. */
static enum restore_progress write_store(struct restore *restore, bool is_from_copy)
{
    struct restore_marker marker = restore->marker;

    if (!read_everything(restore))
        return PROGRESS_STOPPED;

    const struct catalog *source = is_from_copy ? &restore->copy : &restore->stored;
    struct metadata_version version = metadata_version_of(source);

    /*
     * Rewriting the marker gives it a new revision, which fences any other broker that was writing.
     */
    marker.stage = is_from_copy ? RESTORE_WRITING : RESTORE_COLLECTING;
    marker_put(&restore->batch, &restore->stored, marker);

    int64_t revision = commit(restore);

    if (revision <= 0)
        return progress_of(revision);
    /* Later commits are fenced by that revision. They do not look at the value. */
    catalog_set(&restore->stored, &(struct store_entry){.key = RESTORE_KEY,
                                                        .value = slice_of_text("-"),
                                                        .revision = revision});
    logger_info("restoring the metadata from %s, as of revision %" PRId64,
                is_from_copy ? "this broker's copy" : "etcd, since no broker has a newer copy",
                version.revision);

    /*
     * The number is at least the time, so that it differs from any that only an absent broker
     * knows.
     */
    version.generation = MAX(version.generation, metadata_version_of(&restore->stored).generation);
    version.generation = MAX(version.generation + 1, loop_wall_ms(restore->broker->control->loop));
    restoring_put_entries(&restore->batch, &restore->stored, source);
    generation_put(&restore->batch, &restore->stored, version);
    marker.stage = RESTORE_WRITTEN;
    marker_put(&restore->batch, &restore->stored, marker);
    return progress_of(commit(restore));
}

static enum restore_progress wait_for_brokers(struct restore *restore, const int32_t *ids,
                                              size_t count)
{
    struct slice names = arena_format(&restore->arena, "%d", ids[0]);

    for (size_t i = 1; i < MIN(count, (size_t)NAMED_BROKERS); i++)
        names = arena_format(&restore->arena, "%s, %d", names.data, ids[i]);
    return wait_for(
        restore,
        arena_format(
            &restore->arena,
            "broker%s %s%s must start with etcd.restored=true too. For one that never "
            "will, run: etcdctl put %s" OFFERS_PREFIX "%d " ABSENT_OFFER "%s",
            count > 1 ? "s" : "", names.data, count > NAMED_BROKERS ? " and others" : "",
            restore->broker->options.config->etcd.prefix, ids[0],
            restore->has_marker ? "" : ". If etcd has lost nothing, remove that setting instead"));
}

/*
 * Step 3. Every broker makes the same choice from the same offers, and only the chosen one writes.
 */
static enum restore_progress choose_source(struct restore *restore)
{
    struct restore_offer newest = {0};
    int32_t holder = NO_BROKER, first = restore->node_id;

    if (restore->marker.stage == RESTORE_COLLECTING)
        newest = offer_describe(&restore->stored, &restore->stored, &restore->arena);
    /*
     * The store's revision says nothing of its age, since the restore itself moves it on. A copy
     * wins only by one of the other measures.
     */
    if (newest.has_copy)
        newest.version.revision = INT64_MAX;
    EACH_OFFER(entry, &restore->stored) {
        int32_t id = key_node_id(entry->stored.key);
        struct restore_offer offer = offer_of(restore, id);

        if (offer.status != OFFER_OPEN)
            continue;
        first = MIN(first, id);
        if (offer_is_newer(&offer, &newest)) {
            newest = offer;
            holder = id;
        }
    }
    if (!newest.has_copy)
        return wait_for(restore, slice_of_text("etcd does not have it, and nor does any broker "
                                               "that has started with etcd.restored=true"));

    size_t missing_count = 0;

    for (size_t i = 0; i < newest.broker_count; i++) {
        struct restore_offer offer = offer_of(restore, newest.brokers[i]);

        if (offer.status != OFFER_OPEN && offer.status != OFFER_ABSENT)
            newest.brokers[missing_count++] = newest.brokers[i];
    }
    if (missing_count > 0)
        return wait_for_brokers(restore, newest.brokers, missing_count);

    int32_t writer = holder != NO_BROKER ? holder : first;

    if (writer == restore->node_id)
        return write_store(restore, holder != NO_BROKER);
    return wait_for(restore,
                    arena_format(&restore->arena, "broker %d is to write it to etcd", writer));
}

/* The end of step 5: removes the marker once every broker has claimed its replicas. */
static enum restore_progress finish(struct restore *restore)
{
    EACH_OFFER(entry, &restore->stored) {
        int32_t id = key_node_id(entry->stored.key);
        struct restore_offer offer = offer_of(restore, id);

        if (offer.status == OFFER_OPEN)
            return wait_for_brokers(restore, &id, 1);
        if (offer.status != OFFER_ADMITTED)
            put_removal(restore, &entry->stored);
    }

    struct store_entry marker = catalog_get(&restore->stored, RESTORE_KEY);

    put_removal(restore, &marker);
    return progress_of(commit(restore));
}

static enum restore_progress take_step(struct restore *restore)
{
    if (!read_outline(restore) ||
        (!uuid_is_zero(restore->marker.cluster_id) &&
         !identity_check_cluster(restore->broker, restore->marker.cluster_id, restore->error)))
        return PROGRESS_STOPPED;

    struct restore_offer own = offer_of(restore, restore->node_id);
    /* An offer with another ticket is left over from an earlier process. */
    bool is_current = own.ticket == restore->broker->options.ticket;
    bool is_admitted = is_current && own.status == OFFER_ADMITTED;

    if (is_admitted && !restore->has_marker)
        return PROGRESS_ADMITTED;
    if (restore->marker.stage == RESTORE_WRITTEN)
        return is_admitted ? finish(restore) : make_offer(restore);
    return is_current && own.status == OFFER_OPEN ? choose_source(restore) : make_offer(restore);
}

static void restore_free(struct restore *restore)
{
    catalog_free(&restore->stored);
    catalog_free(&restore->copy);
    store_batch_free(&restore->batch);
    arena_free(&restore->arena);
}

bool restore_take_part(struct broker *broker, struct error *error)
{
    enum restore_progress progress;

    CHECK(broker->options.ticket != 0);
    do {
        struct restore restore = {
            .broker = broker,
            .store = broker->options.store,
            .node_id = broker->node.id,
            .error = error,
        };

        progress = take_step(&restore);
        restore_free(&restore);
    } while (progress == PROGRESS_MADE);
    return progress == PROGRESS_ADMITTED;
}

/*
 * Puts the marker, which stops the running brokers whose own copies are too old to show the loss.
 */
static bool refuse_older_store(struct broker *broker, struct error *error)
{
    const struct catalog *stored = &broker->control->catalog;
    struct store_batch batch = {0};

    marker_put(
        &batch, stored,
        (struct restore_marker){.cluster_id = cluster_id_in(stored), .stage = RESTORE_COLLECTING});
    if (!store_batch_commit_at_start(&batch, broker->options.store, error))
        return false;
    error_describe(error, 0,
                   "etcd is older than this broker's copy of the metadata, as if it had been "
                   "restored from a snapshot. " RESTORE_ADVICE);
    error->code = ESTALE;
    return false;
}

bool restore_check_store(struct control *control, struct error *error)
{
    struct broker *broker = control->broker;
    const struct catalog *stored = &control->catalog;
    struct catalog copy = {0};
    struct arena arena = {0};
    bool is_whole = read_newest_copy(broker, &copy, error);
    struct restore_offer offer = offer_describe(&copy, stored, &arena);
    /* A folder whose identity was removed by hand may have a copy from its life before. */
    bool is_ours = offer.has_copy && uuid_equal(cluster_id_in(&copy), cluster_id_in(stored));

    catalog_free(&copy);
    arena_free(&arena);
    /* A copy in a newer format must not be overwritten. A damaged one may be. */
    if (!is_whole && error->code == ENOTSUP)
        return false;
    if (!is_whole)
        logger_warn("%s; it will be written anew from etcd", error->text);
    if (is_ours && offer.is_ahead)
        return refuse_older_store(broker, error);
    /* This broker was declared absent from a restore, and its copy was newer than the one used. */
    if (is_ours && offer.version.generation < metadata_version_of(stored).generation &&
        offer.version.changes > generation_first_changes(stored))
        return error_set(
            error, "etcd was restored without the last changes to topics, settings, users or ACLs "
                   "in this broker's copy of the metadata. Make them again where they matter, as "
                   "the cluster's retention will apply to this broker's records. Then "
                   "move " METADATA_FILE_PATH " out of its log folders, and start it again");
    return true;
}
