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
    atomic_size_t endpoint;
    struct gateway commits;
    struct gateway reads; /* the watch's stream too, while there is one */
    struct gateway leases;

    CURLM *multi;
    bool watching;
    size_t watched_endpoint;
    int64_t watched_revision;
};

static struct etcd_store *etcd_of(struct store *store)
{
    return CONTAINER_OF(store, struct etcd_store, store);
}

/* With `past`, the first key that no longer starts with it. */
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
                (struct store_entry){(const char *)key.data, removed ? slice_of(NULL, 0) : value,
                                     gateway_get_number(pair, "mod_revision")});
}

static int64_t revision_of(const json_t *reply)
{
    return gateway_get_number(json_object_get(reply, "header"), "revision");
}

static void stop_watching(struct etcd_store *self)
{
    if (self->watching)
        curl_multi_remove_handle(self->multi, self->reads.curl);
    self->watching = false;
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

    return gateway_bytes(slice_of(last.data, last.size + 1));
}

static bool list(struct store *store, const char *prefix, struct store_entries *entries,
                 struct error *error)
{
    struct etcd_store *self = etcd_of(store);

    stop_watching(self);
    entries->revision = 0;
    for (json_t *from = full_key(self, prefix, false); from != NULL;) {
        json_t *request = json_pack(
            "{s:o, s:o, s:o, s:o}", "key", from, "range_end", full_key(self, prefix, true), "limit",
            gateway_number(PAGE_KEYS), "revision", gateway_number(entries->revision));
        json_t *reply = gateway_call(&self->reads, "kv/range", request, true, error);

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

    json_t *reply = gateway_call(
        &self->commits, "kv/txn",
        json_pack("{s:o, s:o}", "compare", conditions, "success", operations), false, error);
    int64_t revision = reply == NULL                                       ? STORE_FAILED
                       : json_is_true(json_object_get(reply, "succeeded")) ? revision_of(reply)
                                                                           : STORE_CONFLICT;

    json_decref(reply);
    return revision;
}

static bool start_watching(struct etcd_store *self, int64_t revision, struct error *error)
{
    json_t *request = json_pack("{s:{s:o, s:o, s:o}}", "create_request", "key",
                                full_key(self, "", false), "range_end", full_key(self, "", true),
                                "start_revision", gateway_number(revision + 1));

    stop_watching(self);
    self->watched_endpoint = atomic_load(&self->endpoint);
    self->watched_revision = revision;
    self->watching =
        gateway_prepare_stream(&self->reads, self->watched_endpoint, "watch", request, error);
    if (self->watching)
        curl_multi_add_handle(self->multi, self->reads.curl);
    return self->watching;
}

/* False if etcd has ended the watch, which it does without closing the connection. */
static bool take_message(struct etcd_store *self, struct slice line, struct store_entries *entries)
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
    json_decref(message);
    return goes_on;
}

static bool take_messages(struct etcd_store *self, struct store_entries *entries)
{
    byte_vector *received = &self->reads.reply;
    struct slice rest = packed(received);
    bool goes_on = true;

    for (const uint8_t *end; goes_on && rest.size > 0 && (end = memchr(rest.data, '\n', rest.size));
         rest = slice_skip(rest, end + 1 - rest.data))
        goes_on = take_message(self, slice_of(rest.data, end - rest.data), entries);
    VECTOR_DROP_FIRST(received, received->count - rest.size);
    return goes_on;
}

static bool watch(struct store *store, int64_t revision, struct store_entries *entries,
                  struct error *error)
{
    struct etcd_store *self = etcd_of(store);
    int running = 0;

    if ((!self->watching || revision != self->watched_revision ||
         self->watched_endpoint != atomic_load(&self->endpoint)) &&
        !start_watching(self, revision, error))
        return false;
    curl_multi_poll(self->multi, NULL, 0, WATCH_WAIT_MS, NULL);
    curl_multi_perform(self->multi, &running);

    bool goes_on = take_messages(self, entries) && running > 0;

    entries->revision = self->watched_revision;
    if (!goes_on)
        stop_watching(self);
    return goes_on || error_set(error, "etcd at %s has ended the watch",
                                self->config->endpoints[self->watched_endpoint]);
}

static bool renew_lease(struct store *store, int64_t *lease, int64_t life_ms, struct error *error)
{
    struct gateway *gateway = &etcd_of(store)->leases;
    json_t *reply;

    if (*lease != 0) {
        reply = gateway_call(gateway, "lease/keepalive",
                             json_pack("{s:o}", "ID", gateway_number(*lease)), true, error);
        if (reply == NULL)
            return false;
        if (gateway_get_number(json_object_get(reply, "result"), "TTL") <= 0)
            *lease = 0;
        json_decref(reply);
    }
    if (*lease != 0)
        return true;
    /* This one waits for etcd's disk. */
    gateway->timeout_ms = CALL_TIMEOUT_MS;
    reply = gateway_call(gateway, "lease/grant",
                         json_pack("{s:o}", "TTL", gateway_number(howmany(life_ms, 1000))), true,
                         error);
    gateway->timeout_ms = LEASE_TIMEOUT_MS;
    *lease = gateway_get_number(reply, "ID");
    json_decref(reply);
    return *lease != 0;
}

static bool revoke_lease(struct store *store, int64_t lease, struct error *error)
{
    json_t *reply = gateway_call(&etcd_of(store)->leases, "kv/lease/revoke",
                                 json_pack("{s:o}", "ID", gateway_number(lease)), true, error);
    bool revoked = reply != NULL;

    json_decref(reply);
    return revoked;
}

static void close_store(struct store *store)
{
    struct etcd_store *self = etcd_of(store);

    stop_watching(self);
    gateway_free(&self->commits);
    gateway_free(&self->reads);
    gateway_free(&self->leases);
    curl_multi_cleanup(self->multi);
    curl_global_cleanup();
    free(self);
}

struct store *etcd_store_open(const struct etcd_config *config)
{
    struct etcd_store *self = NEW(struct etcd_store);

    CHECK(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    self->store = (struct store){"etcd", true,        MAX_OPERATIONS, list,       commit,
                                 watch,  renew_lease, revoke_lease,   close_store};
    self->config = config;
    self->commits = self->reads = (struct gateway){config, &self->endpoint, CALL_TIMEOUT_MS};
    self->leases = (struct gateway){config, &self->endpoint, LEASE_TIMEOUT_MS};
    self->multi = curl_multi_init();
    CHECK(self->multi != NULL);
    return &self->store;
}
