/*
 * A simulated etcd behind the store interface. It has revisions, leases and watches, and under
 * faults its requests and replies come late or never.
 */
#include "world.h"

#include <errno.h>

static const int64_t TIMEOUT_NS = 300 * NS_PER_MS, WATCH_NS = 250 * NS_PER_MS;

enum { MAX_CHANGES = 8 }; /* few, so that the controller's writes come in several parts */

struct record {
    struct store_entry entry;
    int64_t lease;
    struct partition_draft *partition; /* decoded, if it is one */
};

/*
 * A negative end_ns marks a lease that can no longer be renewed. It expires at the absolute value.
 */
struct lease {
    int64_t id;
    int64_t end_ns;
};

struct request {
    struct store_change changes[MAX_CHANGES];
    size_t count;
    int64_t due_ns;
};

struct etcd {
    struct etcd_faults faults;
    int64_t revision;
    VECTOR(struct record) records; /* in order of key */
    VECTOR(struct store_entry) history;
    VECTOR(struct lease) leases;
    int64_t last_lease;
    VECTOR(struct request) late;
    struct arena arena;
};

struct connection {
    struct store store;
    struct process *process;
};

static size_t index_of(const struct etcd *etcd, const char *key)
{
    return FIRST_WHERE(i, etcd->records.count, strcmp(etcd->records.items[i].entry.key, key) >= 0);
}

static struct record *find(const struct etcd *etcd, const char *key)
{
    size_t at = index_of(etcd, key);

    return at < etcd->records.count && strcmp(etcd->records.items[at].entry.key, key) == 0
               ? &etcd->records.items[at]
               : NULL;
}

struct slice etcd_get(const struct world *world, const char *key)
{
    const struct record *record = find(world->etcd, key);

    return record != NULL ? record->entry.value : slice_of(NULL, 0);
}

const struct partition_state *etcd_partition(const struct world *world, const char *topic,
                                             int32_t index)
{
    struct slice value = etcd_get(world, key_format(TOPICS_PREFIX "%s", topic).text);
    const char *id = value.data != NULL ? strstr((const char *)value.data, "\"id\":\"") : NULL;
    const struct record *record =
        id != NULL
            ? find(world->etcd,
                   key_format(PARTITIONS_PREFIX "%.22s/%05d", id + strlen("\"id\":\""), index).text)
            : NULL;

    return record != NULL && record->partition != NULL ? &record->partition->state : NULL;
}

int etcd_controller(const struct world *world)
{
    struct slice value = etcd_get(world, CONTROLLER_KEY);
    struct presence holder;

    return value.data != NULL && decode_presence(value, &holder) ? holder.id - 1 : -1;
}

int64_t etcd_revision(const struct world *world)
{
    return world->etcd->revision;
}

static struct lease *find_lease(const struct etcd *etcd, int64_t id)
{
    VECTOR_EACH(lease, &etcd->leases)
        if (lease->id == id)
            return lease;
    return NULL;
}

static void wake_watchers(struct world *world)
{
    for (int node = 0; node < world->plan.host_count; node++) {
        struct process *process = world->hosts[node].process;

        if (process != NULL) {
            thread_of_loop(process->options.store_loops[STORE_READS])->blocked_until_ns = 0;
            process->next_turn_ns = 0;
        }
    }
}

/* A removed key keeps its record, with a null value and no revision. */
static void put(struct world *world, const struct store_change *change, struct process *writer)
{
    struct etcd *etcd = world->etcd;
    struct record *record = find(etcd, change->key);
    struct store_entry entry = {
        .key = (const char *)arena_copy(&etcd->arena, slice_of_text(change->key)).data,
        .value =
            change->value.data != NULL ? arena_copy(&etcd->arena, change->value) : change->value,
        .revision = etcd->revision};
    struct partition_draft *partition = NULL;

    if (record == NULL) {
        size_t at = index_of(etcd, change->key);

        VECTOR_PUSH(&etcd->records, (struct record){0});
        record = etcd->records.items + at;
        memmove(record + 1, record, (etcd->records.count - 1 - at) * sizeof(*record));
        *record = (struct record){0};
    }
    world_note(world, "  %s = %.*s (by %d)", entry.key, SLICE_PRINT(entry.value),
               writer ? writer->node + 1 : 0);
    if (key_has_prefix(entry.key, PARTITIONS_PREFIX) && entry.value.data != NULL) {
        partition = ARENA_NEW(&etcd->arena, struct partition_draft, 1);
        if (!decode_partition(entry.value, partition))
            world_fail(world, "%s was written as %s", entry.key, entry.value.data);
        else if (writer != NULL && record->partition != NULL)
            invariants_check_write(writer, &record->partition->state, &partition->state);
    }
    VECTOR_PUSH(&etcd->history, entry);
    entry.revision = entry.value.data != NULL ? entry.revision : STORE_ABSENT;
    *record = (struct record){.entry = entry, .lease = change->lease, .partition = partition};
}

static int64_t apply(struct world *world, const struct store_change *changes, size_t count,
                     struct process *writer)
{
    struct etcd *etcd = world->etcd;

    for (size_t i = 0; i < count; i++) {
        const struct record *record = find(etcd, changes[i].key);

        if ((record != NULL ? record->entry.revision : STORE_ABSENT) != changes[i].revision)
            return STORE_CONFLICT;
        if (changes[i].lease != 0 && find_lease(etcd, changes[i].lease) == NULL)
            return STORE_FAILED;
    }
    etcd->revision++;
    for (size_t i = 0; i < count; i++)
        if (!changes[i].only_checks)
            put(world, &changes[i], writer);
    wake_watchers(world);
    return etcd->revision;
}

static void expire(struct world *world, struct lease *lease)
{
    struct etcd *etcd = world->etcd;

    etcd->revision++;
    VECTOR_EACH(record, &etcd->records)
        if (record->lease == lease->id)
            put(world, &(struct store_change){.key = record->entry.key}, NULL);
    *lease = etcd->leases.items[--etcd->leases.count];
    wake_watchers(world);
}

void etcd_expire_all(struct world *world)
{
    VECTOR_EACH(lease, &world->etcd->leases)
        lease->end_ns = -world->now_ns - rng_between(&world->rng, 1, 20 * NS_PER_MS);
}

int64_t etcd_tick(struct world *world)
{
    struct etcd *etcd = world->etcd;
    int64_t next_ns = INT64_MAX;

    if (etcd->faults.down_until_ns > world->now_ns)
        return etcd->faults.down_until_ns;
    for (size_t i = etcd->leases.count; i-- > 0;) {
        int64_t end_ns = llabs(etcd->leases.items[i].end_ns);

        if (end_ns <= world->now_ns)
            expire(world, &etcd->leases.items[i]);
        else
            next_ns = MIN(next_ns, end_ns);
    }
    for (size_t i = etcd->late.count; i-- > 0;) {
        struct request *request = &etcd->late.items[i];

        if (request->due_ns > world->now_ns) {
            next_ns = MIN(next_ns, request->due_ns);
            continue;
        }
        tally.late_commits += apply(world, request->changes, request->count, NULL) > 0;
        *request = etcd->late.items[--etcd->late.count];
    }
    return next_ns;
}

static struct process *caller_of(struct store *store)
{
    return CONTAINER_OF(store, struct connection, store)->process;
}

static bool is_flaky(struct world *world, int64_t chances)
{
    return world->etcd->faults.flaky_until_ns > world->now_ns && rng_one_in(&world->rng, chances);
}

static bool time_out(struct process *process, enum store_loop loop, struct error *error)
{
    thread_of_loop(process->options.store_loops[loop])->blocked_until_ns =
        process->world->now_ns + TIMEOUT_NS;
    error_describe(error, EAGAIN, "etcd did not answer");
    return false;
}

/* Whether a request from the process reaches etcd. */
static bool request_arrives(const struct process *process)
{
    const struct world *world = process->world;

    return !process->machine.crashed && world->etcd->faults.down_until_ns <= world->now_ns &&
           !world_is_cut(world, process->node, ETCD);
}

/*
 * Whether etcd's reply reaches the process. A late reply is simulated by blocking the control
 * thread, which is where the reply goes.
 */
static bool reply_arrives(struct process *process, enum store_loop loop, struct error *error)
{
    struct world *world = process->world;

    if (!request_arrives(process) || world_is_cut(world, ETCD, process->node) || is_flaky(world, 6))
        return time_out(process, loop, error);
    if (is_flaky(world, 6))
        thread_of_loop(process->options.control)->blocked_until_ns =
            world->now_ns + rng_scaled(&world->rng, 10 * NS_PER_MS, SECONDS(3));
    return true;
}

static bool list(struct store *store, const char *prefix, struct store_entries *entries,
                 struct error *error)
{
    const struct etcd *etcd = caller_of(store)->world->etcd;

    if (!reply_arrives(caller_of(store), STORE_READS, error))
        return false;
    VECTOR_EACH(record, &etcd->records)
        if (record->entry.value.data != NULL && key_has_prefix(record->entry.key, prefix))
            store_entries_add(entries, record->entry);
    entries->revision = etcd->revision;
    return true;
}

static void delay(struct world *world, const struct store_change *changes, size_t count)
{
    struct request request = {
        .count = count, .due_ns = world->now_ns + rng_scaled(&world->rng, NS_PER_MS, SECONDS(4))};
    struct arena *arena = &world->etcd->arena;

    for (size_t i = 0; i < count; i++) {
        request.changes[i] = changes[i];
        request.changes[i].key =
            (const char *)arena_copy(arena, slice_of_text(changes[i].key)).data;
        if (changes[i].value.data != NULL)
            request.changes[i].value = arena_copy(arena, changes[i].value);
    }
    VECTOR_PUSH(&world->etcd->late, request);
}

static int64_t commit(struct store *store, const struct store_change *changes, size_t count,
                      struct error *error)
{
    struct process *process = caller_of(store);
    int64_t outcome = STORE_FAILED;

    CHECK(count <= MAX_CHANGES);
    if (request_arrives(process) && is_flaky(process->world, 4))
        delay(process->world, changes, count);
    else if (request_arrives(process))
        outcome = apply(process->world, changes, count, process);
    if (outcome == STORE_FAILED)
        time_out(process, STORE_COMMITS, error);
    return outcome != STORE_FAILED && reply_arrives(process, STORE_COMMITS, error) ? outcome
                                                                                   : STORE_FAILED;
}

static bool watch(struct store *store, int64_t revision, struct store_entries *entries,
                  struct error *error)
{
    struct process *process = caller_of(store);
    struct world *world = process->world;
    const struct etcd *etcd = world->etcd;
    size_t at = FIRST_WHERE(i, etcd->history.count, etcd->history.items[i].revision > revision);
    bool is_silent = !request_arrives(process) || world_is_cut(world, ETCD, process->node) ||
                     etcd->faults.silent_until_ns[process->node] > world->now_ns;
    const char *skipped_key = etcd->faults.skipped_key[process->node];
    int64_t last_revision = etcd->faults.last_revision[process->node];

    if (is_flaky(world, 20))
        return time_out(process, STORE_READS, error);
    entries->revision = revision;
    for (bool is_lost = false; !is_silent && at < etcd->history.count; at++) {
        if (last_revision != 0 && etcd->history.items[at].revision > last_revision)
            break;
        if (etcd->history.items[at].revision != entries->revision)
            is_lost = etcd->faults.lossy_until_ns > world->now_ns && rng_one_in(&world->rng, 3);
        entries->revision = etcd->history.items[at].revision;
        if (!is_lost &&
            (skipped_key == NULL || strcmp(etcd->history.items[at].key, skipped_key) != 0))
            store_entries_add(entries, etcd->history.items[at]);
    }
    if (entries->revision == revision)
        thread_of_loop(process->options.store_loops[STORE_READS])->blocked_until_ns =
            world->now_ns + WATCH_NS;
    return true;
}

static bool renew_lease(struct store *store, int64_t *id, int64_t life_ms, struct error *error)
{
    struct process *process = caller_of(store);
    struct etcd *etcd = process->world->etcd;
    struct lease *lease = find_lease(etcd, *id);

    if (request_arrives(process) && lease == NULL) {
        VECTOR_PUSH(&etcd->leases, (struct lease){.id = ++etcd->last_lease});
        lease = &VECTOR_LAST(&etcd->leases);
    }
    if (request_arrives(process) && lease->end_ns >= 0)
        lease->end_ns = process->world->now_ns + life_ms * NS_PER_MS;
    if (!reply_arrives(process, STORE_LEASES, error))
        return false;
    CHECK(lease != NULL);
    *id = lease->id;
    return true;
}

static bool revoke_lease(struct store *store, int64_t id, struct error *error)
{
    struct process *process = caller_of(store);
    struct lease *lease = find_lease(process->world->etcd, id);

    if (request_arrives(process) && lease != NULL)
        expire(process->world, lease);
    return reply_arrives(process, STORE_LEASES, error);
}

static void close_store(struct store *store)
{
    free(CONTAINER_OF(store, struct connection, store));
}

struct store *etcd_connect(struct process *process)
{
    struct connection *connection = NEW(struct connection);

    *connection = (struct connection){.store = {"etcd", true, MAX_CHANGES, list, commit, watch,
                                                renew_lease, revoke_lease, close_store},
                                      .process = process};
    return &connection->store;
}

struct etcd_faults *etcd_faults(const struct world *world)
{
    return &world->etcd->faults;
}

void etcd_init(struct world *world)
{
    world->etcd = NEW(struct etcd);
    world->etcd->revision = 1;
}

void etcd_free(struct world *world)
{
    struct etcd *etcd = world->etcd;

    VECTOR_FREE(&etcd->records);
    VECTOR_FREE(&etcd->history);
    VECTOR_FREE(&etcd->leases);
    VECTOR_FREE(&etcd->late);
    arena_free(&etcd->arena);
    free(etcd);
}
