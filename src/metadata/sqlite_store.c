#include "millrace/base/memory.h"
#include "millrace/metadata/store.h"

#include <sqlite3.h>

/*
 * A persistent rollback journal, not a write-ahead log: the database alone is then the whole of
 * the metadata for a backup, and a commit needs no new space on a full disk.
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

enum query { LIST, TICK, INSERT, UPDATE, DELETE, QUERY_COUNT };

/* The changes take the key, the expected revision, the value and the new revision. */
static const char *const queries[QUERY_COUNT] = {
    [LIST] = "SELECT * FROM entries WHERE key >= ?1 AND key < ?1 || char(127) ORDER BY key",
    [TICK] = "UPDATE clock SET revision = revision + 1 RETURNING revision",
    [INSERT] = "INSERT OR IGNORE INTO entries VALUES (?1, ?3, ?4)",
    [UPDATE] = "UPDATE entries SET value = ?3, revision = ?4 WHERE key = ?1 AND revision = ?2",
    [DELETE] = "DELETE FROM entries WHERE key = ?1 AND revision = ?2",
};

struct sqlite_store {
    struct store store;
    char *path;
    sqlite3 *database;
    sqlite3_stmt *statements[QUERY_COUNT];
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

static bool list(struct store *store, const char *prefix,
                 bool (*visit)(void *, const struct store_entry *, struct error *), void *argument,
                 struct error *error)
{
    struct sqlite_store *self = sqlite_of(store);
    sqlite3_stmt *statement = self->statements[LIST];
    int result = SQLITE_DONE;
    bool ok = true;

    sqlite3_bind_text(statement, 1, prefix, -1, SQLITE_STATIC);
    while (ok && (result = sqlite3_step(statement)) == SQLITE_ROW) {
        struct store_entry entry = {.key = (const char *)sqlite3_column_text(statement, 0)};

        entry.value.data = sqlite3_column_blob(statement, 1);
        entry.value.size = sqlite3_column_bytes(statement, 1);
        entry.revision = sqlite3_column_int64(statement, 2);
        ok = visit(argument, &entry, error) ||
             error_wrap(error, "%s, entry %s", self->path, entry.key);
    }
    ok = ok && check(self, result, SQLITE_DONE, error);
    sqlite3_reset(statement);
    return ok;
}

static bool apply(struct sqlite_store *self, const struct store_entry *change, int64_t revision,
                  struct error *error)
{
    enum query query = change->value.data == NULL         ? DELETE
                       : change->revision == STORE_ABSENT ? INSERT
                                                          : UPDATE;
    sqlite3_stmt *statement = self->statements[query];

    sqlite3_bind_text(statement, 1, change->key, -1, SQLITE_STATIC);
    sqlite3_bind_int64(statement, 2, change->revision);
    if (query != DELETE) {
        sqlite3_bind_blob64(statement, 3, change->value.data, change->value.size, SQLITE_STATIC);
        sqlite3_bind_int64(statement, 4, revision);
    }

    bool ok = check(self, sqlite3_step(statement), SQLITE_DONE, error);

    sqlite3_reset(statement);
    return ok && (sqlite3_changes(self->database) == 1 ||
                  error_set(error, "%s: entry %s is not as it was read", self->path, change->key));
}

static int64_t next_revision(struct sqlite_store *self, struct error *error)
{
    sqlite3_stmt *statement = self->statements[TICK];
    int64_t revision = check(self, sqlite3_step(statement), SQLITE_ROW, error)
                           ? sqlite3_column_int64(statement, 0)
                           : 0;

    sqlite3_reset(statement);
    return revision;
}

static int64_t commit(struct store *store, const struct store_entry *changes, size_t count,
                      struct error *error)
{
    struct sqlite_store *self = sqlite_of(store);
    int64_t revision = execute(self, "BEGIN", error) ? next_revision(self, error) : 0;
    bool ok = revision > 0;

    for (size_t i = 0; i < count; i++)
        ok = ok && apply(self, &changes[i], revision, error);
    if (ok && execute(self, "COMMIT", error))
        return revision;
    sqlite3_exec(self->database, "ROLLBACK", NULL, NULL, NULL);
    return 0;
}

static void close_store(struct store *store)
{
    struct sqlite_store *self = sqlite_of(store);

    for (int i = 0; i < QUERY_COUNT; i++)
        sqlite3_finalize(self->statements[i]);
    sqlite3_close(self->database);
    free(self->path);
    free(self);
}

struct store *sqlite_store_open(const char *path, struct error *error)
{
    struct sqlite_store *self = NEW(struct sqlite_store);

    self->store = (struct store){list, commit, close_store};
    self->path = memory_format("%s", path);

    bool ok = check(self, sqlite3_open(path, &self->database), SQLITE_OK, error) &&
              execute(self, setup, error);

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
