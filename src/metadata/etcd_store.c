/*
 * The shared store, on etcd's keys, transactions, watch and leases. Each of the three kinds of call
 * has its own gateway, and so its own connection, so that a slow commit cannot delay the renewal of
 * the lease.
 */
#include "gateway.h"
#include "millrace/metadata/store.h"

enum {
    MAX_OPERATIONS = 128, /* etcd's --max-txn-ops */
    PAGE_KEYS = 5000,
    CALL_TIMEOUT_MS = 3000,
    /* Short enough to try another endpoint before the shortest lease is over. */
    LEASE_TIMEOUT_MS = 700,
    WATCH_WAIT_MS = 250,
};

struct etcd_store {
    struct store store;
    const struct etcd_config *config;
    struct etcd_endpoints endpoints;
    struct gateway commits;
    struct gateway reads; /* It also carries the watch's stream. */
    struct gateway leases;

    bool watching;
    int64_t watched_revision;
};

static struct etcd_store *etcd_of(struct store *store)
{
    return CONTAINER_OF(store, struct etcd_store, store);
}

/*
 * The key with etcd.prefix before it. With `past`, it is the first key that does not start with
 * that.
 */
static json_t *full_key(const struct etcd_store *self, const char *key, bool past)
{
    char *text = memory_format("%s%s", self->config->prefix, key);

    text[strlen(text) - 1] = (char)(text[strlen(text) - 1] + past);

    json_t *value = gateway_bytes(slice_of_text(text));

    free(text);
    return value;
}

static void add_entry(const struct etcd_store *self, const json_t *pair, bool removed,
                      struct store_entries *entries)
{
    struct slice key = gateway_get_bytes(pair, "key", &entries->arena);
    struct slice value = gateway_get_bytes(pair, "value", &entries->arena);

    key = slice_skip(key, MIN(key.size, strlen(self->config->prefix)));
    VECTOR_PUSH(&entries->all,
                (struct store_entry){.key = (const char *)key.data,
                                     .value = removed ? slice_of(NULL, 0) : value,
                                     .revision = gateway_get_number(pair, "mod_revision")});
}

static int64_t revision_of(const json_t *reply)
{
    return gateway_get_number(json_object_get(reply, "header"), "revision");
}

/* Returns the key at which the next page starts, or NULL. */
static json_t *add_page(const struct etcd_store *self, const json_t *reply,
                        struct store_entries *entries)
{
    const json_t *pairs = json_object_get(reply, "kvs");

    for (size_t i = 0; i < json_array_size(pairs); i++)
        add_entry(self, json_array_get(pairs, i), false, entries);
    if (!json_is_true(json_object_get(reply, "more")) || json_array_size(pairs) == 0)
        return NULL;

    struct slice last = gateway_get_bytes(json_array_get(pairs, json_array_size(pairs) - 1), "key",
                                          &entries->arena);

    /*
     * The next possible key is the last one with a zero byte added, and the arena has put one
     * there.
     */
    return gateway_bytes(slice_of(last.data, last.size + 1));
}

static bool list(struct store *store, const char *prefix, struct store_entries *entries,
                 struct error *error)
{
    struct etcd_store *self = etcd_of(store);

    /*
     * A list uses the watch's connection, and so ends the watch. Later pages ask for the revision
     * of the first, so that together they are one snapshot.
     */
    self->watching = false;
    entries->revision = 0;
    for (json_t *from = full_key(self, prefix, false); from != NULL;) {
        json_t *request = json_pack(
            "{s:o, s:o, s:o, s:o}", "key", from, "range_end", full_key(self, prefix, true), "limit",
            gateway_number(PAGE_KEYS), "revision", gateway_number(entries->revision));
        json_t *reply = gateway_call(&self->reads, "v3/kv/range", request, CALL_REPEATABLE, error);

        if (reply == NULL)
            return false;
        entries->revision = entries->revision ?: revision_of(reply);
        from = add_page(self, reply, entries);
        json_decref(reply);
    }
    return true;
}

static json_t *operation_for(const struct etcd_store *self, const struct store_change *change)
{
    json_t *key = full_key(self, change->key, false);

    if (change->value.data == NULL)
        return json_pack("{s:{s:o}}", "request_delete_range", "key", key);
    return json_pack("{s:{s:o, s:o, s:o}}", "request_put", "key", key, "value",
                     gateway_bytes(change->value), "lease", gateway_number(change->lease));
}

static int64_t commit(struct store *store, const struct store_change *changes, size_t count,
                      struct error *error)
{
    struct etcd_store *self = etcd_of(store);
    json_t *conditions = json_array(), *operations = json_array();

    for (const struct store_change *change = changes; change < changes + count; change++) {
        json_array_append_new(conditions, json_pack("{s:o, s:s, s:s, s:o}", "key",
                                                    full_key(self, change->key, false), "target",
                                                    "MOD", "result", "EQUAL", "mod_revision",
                                                    gateway_number(change->revision)));
        if (!change->only_checks)
            json_array_append_new(operations, operation_for(self, change));
    }

    /* A commit that cannot apply is as harmless the second time as the first. */
    enum call_kind kind =
        count > 0 && changes[0].revision == STORE_NEVER ? CALL_REPEATABLE : CALL_ONCE;
    json_t *reply = gateway_call(
        &self->commits, "v3/kv/txn",
        json_pack("{s:o, s:o}", "compare", conditions, "success", operations), kind, error);

    if (reply == NULL)
        return STORE_FAILED;

    int64_t revision =
        json_is_true(json_object_get(reply, "succeeded")) ? revision_of(reply) : STORE_CONFLICT;

    json_decref(reply);
    return revision;
}

static bool start_watching(struct etcd_store *self, int64_t revision, struct error *error)
{
    json_t *request = json_pack("{s:{s:o, s:o, s:o}}", "create_request", "key",
                                full_key(self, "", false), "range_end", full_key(self, "", true),
                                "start_revision", gateway_number(revision + 1));
    json_t *created = gateway_call(&self->reads, "v3/watch", request, CALL_STREAM, error);

    self->watched_revision = revision;
    self->watching = created != NULL;
    json_decref(created);
    return self->watching;
}

static bool report_ending(const struct etcd_store *self, const char *reason, struct error *error)
{
    return error_set(error, "etcd at %s has ended the watch%s%s",
                     self->config->endpoints[self->reads.endpoint], reason[0] != '\0' ? ": " : "",
                     reason);
}

/* False if etcd has ended the watch, which it does without closing the connection. */
static bool take_message(struct etcd_store *self, struct slice line, struct store_entries *entries,
                         struct error *error)
{
    json_t *message = json_loadb((const char *)line.data, line.size, 0, NULL);
    const json_t *result = json_object_get(message, "result");
    const json_t *events = json_object_get(result, "events");
    bool goes_on = result != NULL && !json_is_true(json_object_get(result, "canceled"));

    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *type = json_string_value(json_object_get(event, "type")) ?: "PUT";

        add_entry(self, json_object_get(event, "kv"), strcmp(type, "DELETE") == 0, entries);
        self->watched_revision = VECTOR_LAST(&entries->all).revision;
    }
    if (!goes_on)
        report_ending(self,
                      gateway_get_number(result, "compact_revision") > 0
                          ? "the history that it needs has been compacted"
                          : gateway_get_reason(message, &entries->arena),
                      error);
    json_decref(message);
    return goes_on;
}

static bool take_messages(struct etcd_store *self, struct store_entries *entries,
                          struct error *error)
{
    byte_vector *received = &self->reads.http.received;
    struct slice rest = packed(received);
    bool goes_on = true;

    for (const uint8_t *end; goes_on && rest.size > 0 && (end = memchr(rest.data, '\n', rest.size));
         rest = slice_skip(rest, end + 1 - rest.data))
        goes_on = take_message(self, slice_of(rest.data, end - rest.data), entries, error);
    VECTOR_DROP_FIRST(received, received->count - rest.size);
    return goes_on;
}

static bool watch(struct store *store, int64_t revision, struct store_entries *entries,
                  struct error *error)
{
    struct etcd_store *self = etcd_of(store);
    struct http_client *http = &self->reads.http;
    /*
     * A member that hangs just falls silent, so the watch moves to another when the other calls do.
     */
    bool is_new = !self->watching || revision != self->watched_revision ||
                  self->reads.endpoint != atomic_load(&self->endpoints.current);

    if (is_new && !start_watching(self, revision, error))
        return false;
    /* Changes may have come in with the answer that created the watch. */
    http_receive(http, is_new && http->received.count > 0 ? 0 : WATCH_WAIT_MS);
    self->watching = take_messages(self, entries, error) &&
                     (http->is_running || report_ending(self, http->problem, error));
    entries->revision = self->watched_revision;
    return self->watching;
}

static bool renew_lease(struct store *store, int64_t *lease, int64_t life_ms, struct error *error)
{
    struct gateway *gateway = &etcd_of(store)->leases;
    json_t *reply;

    if (*lease != 0) {
        reply =
            gateway_call(gateway, "v3/lease/keepalive",
                         json_pack("{s:o}", "ID", gateway_number(*lease)), CALL_REPEATABLE, error);
        if (reply == NULL)
            return false;
        if (gateway_get_number(json_object_get(reply, "result"), "TTL") <= 0)
            *lease = 0;
        json_decref(reply);
    }
    if (*lease != 0)
        return true;
    /* Unlike a renewal, a new lease waits for etcd's disk, so it gets the longer timeout. */
    gateway->timeout_ms = CALL_TIMEOUT_MS;
    reply = gateway_call(gateway, "v3/lease/grant",
                         json_pack("{s:o}", "TTL", gateway_number(howmany(life_ms, 1000))),
                         CALL_REPEATABLE, error);
    gateway->timeout_ms = LEASE_TIMEOUT_MS;
    *lease = gateway_get_number(reply, "ID");
    json_decref(reply);
    return *lease != 0;
}

static bool revoke_lease(struct store *store, int64_t lease, struct error *error)
{
    json_t *reply =
        gateway_call(&etcd_of(store)->leases, "v3/kv/lease/revoke",
                     json_pack("{s:o}", "ID", gateway_number(lease)), CALL_REPEATABLE, error);
    bool revoked = reply != NULL;

    json_decref(reply);
    return revoked;
}

static void close_store(struct store *store)
{
    struct etcd_store *self = etcd_of(store);

    http_free(&self->commits.http);
    http_free(&self->reads.http);
    http_free(&self->leases.http);
    curl_global_cleanup();
    free(self);
}

struct store *etcd_store_open(const struct etcd_config *config)
{
    struct etcd_store *self = NEW(struct etcd_store);

    CHECK(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    self->store = (struct store){
        .name = "etcd",
        .is_shared = true,
        .max_changes = MAX_OPERATIONS,
        .list = list,
        .commit = commit,
        .watch = watch,
        .renew = renew_lease,
        .revoke = revoke_lease,
        .close = close_store,
    };
    self->config = config;
    self->endpoints.config = config;
    self->commits = (struct gateway){.endpoints = &self->endpoints, .timeout_ms = CALL_TIMEOUT_MS};
    /* Only lists and watches have replies large enough for an old etcd's cap to matter. */
    self->reads = (struct gateway){
        .endpoints = &self->endpoints, .timeout_ms = CALL_TIMEOUT_MS, .checks_version = true};
    self->leases = (struct gateway){.endpoints = &self->endpoints, .timeout_ms = LEASE_TIMEOUT_MS};
    return &self->store;
}
