/*
 * The embedded store of a single broker. It gives SQLite the interface of etcd: each commit is one
 * transaction that raises a counter of revisions, and a watch returns this process's own commits.
 */
#include "millrace/base/memory.h"
#include "millrace/metadata/store.h"

#include <sqlite3.h>
#include <sys/stat.h>

/*
 * It uses a persistent rollback journal and not a write-ahead log. The database file alone is then
 * a whole backup of the metadata, and a commit can reuse the journal's space on a full disk.
 */
static const char setup[] =
    "PRAGMA locking_mode = EXCLUSIVE;"
    "PRAGMA journal_mode = PERSIST;"
    "PRAGMA synchronous = FULL;"
    "BEGIN EXCLUSIVE;"
    "CREATE TABLE IF NOT EXISTS entries"
    " (key TEXT PRIMARY KEY, value BLOB NOT NULL, revision INTEGER NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE IF NOT EXISTS clock AS SELECT 0 AS revision;"
    "COMMIT;";

enum { LEASE = 1 };

enum query { LIST, CLOCK, REVISION, TICK, PUT, DELETE, QUERY_COUNT };

static const char *const queries[QUERY_COUNT] = {
    [LIST] = "SELECT * FROM entries WHERE key >= ?1 AND key < ?1 || char(127) ORDER BY key",
    [CLOCK] = "SELECT revision FROM clock",
    [REVISION] = "SELECT ifnull(max(revision), 0) FROM entries WHERE key = ?1",
    [TICK] = "UPDATE clock SET revision = revision + 1 RETURNING revision",
    [PUT] = "INSERT OR REPLACE INTO entries VALUES (?1, ?2, ?3)",
    [DELETE] = "DELETE FROM entries WHERE key = ?1",
};

struct sqlite_store {
    struct store store;
    char *path;
    sqlite3 *database;
    sqlite3_stmt *statements[QUERY_COUNT];
    struct store_entries unwatched; /* what has been committed since the last watch */
};

static struct sqlite_store *sqlite_of(struct store *store)
{
    return CONTAINER_OF(store, struct sqlite_store, store);
}

static bool check(const struct sqlite_store *self, int result, int expected, struct error *error)
{
    return result == expected ||
           error_set(error, "%s: %s", self->path, sqlite3_errmsg(self->database));
}

static bool execute(const struct sqlite_store *self, const char *text, struct error *error)
{
    return check(self, sqlite3_exec(self->database, text, NULL, NULL, NULL), SQLITE_OK, error);
}

/* Runs a query that gives one number. */
static bool ask(struct sqlite_store *self, enum query query, int64_t *number, struct error *error)
{
    sqlite3_stmt *statement = self->statements[query];
    bool ok = check(self, sqlite3_step(statement), SQLITE_ROW, error);

    *number = ok ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_reset(statement);
    return ok;
}

static bool list(struct store *store, const char *prefix, struct store_entries *entries,
                 struct error *error)
{
    struct sqlite_store *self = sqlite_of(store);
    sqlite3_stmt *statement = self->statements[LIST];
    int result;

    sqlite3_bind_text(statement, 1, prefix, -1, SQLITE_STATIC);
    while ((result = sqlite3_step(statement)) == SQLITE_ROW) {
        struct store_entry entry = {.key = (const char *)sqlite3_column_text(statement, 0) ?: ""};

        entry.value.data = sqlite3_column_blob(statement, 1) ?: "";
        entry.value.size = sqlite3_column_bytes(statement, 1);
        entry.revision = sqlite3_column_int64(statement, 2);
        store_entries_add(entries, entry);
    }

    bool ok = check(self, result, SQLITE_DONE, error);

    sqlite3_reset(statement);
    return ok && ask(self, CLOCK, &entries->revision, error);
}

static bool write_entry(struct sqlite_store *self, const struct store_change *change,
                        int64_t revision, struct error *error)
{
    sqlite3_stmt *statement = self->statements[change->value.data != NULL ? PUT : DELETE];

    sqlite3_bind_text(statement, 1, change->key, -1, SQLITE_STATIC);
    if (change->value.data != NULL) {
        sqlite3_bind_blob64(statement, 2, change->value.data, change->value.size, SQLITE_STATIC);
        sqlite3_bind_int64(statement, 3, revision);
    }

    bool ok = check(self, sqlite3_step(statement), SQLITE_DONE, error);

    sqlite3_reset(statement);
    return ok;
}

static int64_t apply(struct sqlite_store *self, const struct store_change *changes, size_t count,
                     struct error *error)
{
    int64_t revision, found;

    if (!ask(self, TICK, &revision, error))
        return STORE_FAILED;
    for (const struct store_change *change = changes; change < changes + count; change++) {
        sqlite3_bind_text(self->statements[REVISION], 1, change->key, -1, SQLITE_STATIC);
        if (!ask(self, REVISION, &found, error))
            return STORE_FAILED;
        if (found != change->revision)
            return STORE_CONFLICT;
        if (!change->only_checks && !write_entry(self, change, revision, error))
            return STORE_FAILED;
    }
    return execute(self, "COMMIT", error) ? revision : STORE_FAILED;
}

static int64_t commit(struct store *store, const struct store_change *changes, size_t count,
                      struct error *error)
{
    struct sqlite_store *self = sqlite_of(store);
    int64_t revision =
        execute(self, "BEGIN", error) ? apply(self, changes, count, error) : STORE_FAILED;

    if (revision <= 0) {
        sqlite3_exec(self->database, "ROLLBACK", NULL, NULL, NULL);
        return revision;
    }
    for (const struct store_change *change = changes; change < changes + count; change++)
        if (!change->only_checks)
            store_entries_add(&self->unwatched, (struct store_entry){.key = change->key,
                                                                     .value = change->value,
                                                                     .revision = revision});
    return revision;
}

static bool watch(struct store *store, int64_t revision, struct store_entries *entries,
                  struct error *error)
{
    struct sqlite_store *self = sqlite_of(store);

    VECTOR_EACH(entry, &self->unwatched.all)
        if (entry->revision > revision)
            store_entries_add(entries, *entry);
    store_entries_free(&self->unwatched);
    return ask(self, CLOCK, &entries->revision, error);
}

/*
 * A lease need never expire: no other process reads the file, and the next run overwrites its keys.
 */
static bool renew_lease(struct store *store, int64_t *lease, int64_t life_ms, struct error *error)
{
    (void)store, (void)life_ms, (void)error;
    *lease = LEASE;
    return true;
}

static bool revoke_lease(struct store *store, int64_t lease, struct error *error)
{
    (void)store, (void)lease, (void)error;
    return true;
}

static void close_store(struct store *store)
{
    struct sqlite_store *self = sqlite_of(store);

    for (int i = 0; i < QUERY_COUNT; i++)
        sqlite3_finalize(self->statements[i]);
    sqlite3_close(self->database);
    store_entries_free(&self->unwatched);
    free(self->path);
    free(self);
}

struct store *sqlite_store_open(const char *path, struct error *error)
{
    struct sqlite_store *self = NEW(struct sqlite_store);

    self->path = memory_format("%s", path);
    self->store = (struct store){
        .name = self->path,
        .is_shared = false,
        .max_changes = SIZE_MAX,
        .list = list,
        .commit = commit,
        .watch = watch,
        .renew = renew_lease,
        .revoke = revoke_lease,
        .close = close_store,
    };

    bool ok = check(self, sqlite3_open(path, &self->database), SQLITE_OK, error);

    /* It holds users' credentials. A failure is ignored, since some filesystems have no modes. */
    chmod(path, S_IRUSR | S_IWUSR);
    ok = ok && execute(self, setup, error);

    for (int i = 0; i < QUERY_COUNT; i++)
        ok = ok &&
             check(self,
                   sqlite3_prepare_v2(self->database, queries[i], -1, &self->statements[i], NULL),
                   SQLITE_OK, error);
    if (ok)
        return &self->store;
    close_store(&self->store);
    return NULL;
}
