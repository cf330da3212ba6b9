/*
 * The JSON of the entries for ACLs, SCRAM credentials and quotas, which together are called rules.
 */
#include "json.h"
#include "millrace/base/packing.h"

#include <sodium.h>

static const char *const kind_names[] = {"acl", "user", "quota"};

static json_t *pack_text(struct slice text)
{
    return json_stringn((const char *)text.data ?: "", text.size);
}

static json_t *pack_hex(const void *bytes, size_t size)
{
    char *text = memory_allocate(2 * size + 1);
    json_t *json = json_string(sodium_bin2hex(text, 2 * size + 1, bytes, size));

    free(text);
    return json;
}

/* The fields that tell a rule from all others. Its key is a hash of these. */
static json_t *pack_identity(const struct rule *rule)
{
    const struct acl *acl = &rule->acl;
    const struct quota *quota = &rule->quota;

    if (rule->kind == RULE_ACL)
        return json_pack("[i, o, i, o, o, i, i]", acl->resource_type, pack_text(acl->resource),
                         acl->pattern_type, pack_text(acl->principal), pack_text(acl->host),
                         acl->operation, acl->permission);
    if (rule->kind == RULE_USER)
        return json_pack("[o, i]", pack_text(rule->user.user), rule->user.mechanism);
    return json_pack("[i, o, i, o, i]", quota->user.scope, pack_text(quota->user.name),
                     quota->client.scope, pack_text(quota->client.name), quota->kind);
}

struct key key_of_rule(const struct rule *rule)
{
    struct arena arena = {0};
    struct slice identity = json_to_text(&arena, pack_identity(rule));
    struct uuid hash;

    CHECK(crypto_generichash(hash.bytes, sizeof(hash), identity.data, identity.size, NULL, 0) == 0);
    arena_free(&arena);
    return key_format(RULES_PREFIX "%s/%s", kind_names[rule->kind], uuid_format(hash).text);
}

struct slice encode_rule(struct arena *arena, const struct rule *rule)
{
    const struct credential *user = &rule->user;
    json_t *json = json_pack("{s:o}", kind_names[rule->kind], pack_identity(rule));

    if (rule->kind == RULE_USER)
        json_object_update_new(
            json,
            json_pack("{s:i, s:o, s:o, s:o}", "iterations", user->iterations, "salt",
                      pack_hex(user->salt.data, user->salt.size), "stored_key",
                      pack_hex(&user->stored_key, scram_key_bytes(user->mechanism)), "server_key",
                      pack_hex(&user->server_key, scram_key_bytes(user->mechanism))));
    if (rule->kind == RULE_QUOTA)
        json_object_set_new(json, "bytes_per_second", json_integer(rule->quota.bytes_per_second));
    return json_to_text(arena, json);
}

static bool unpack_acl(json_t *json, struct arena *arena, struct acl *acl)
{
    const char *resource, *principal, *host;
    int type, pattern, operation, permission;

    if (json_unpack(json, "{s:[i, s, i, s, s, i, i]}", "acl", &type, &resource, &pattern,
                    &principal, &host, &operation, &permission) != 0)
        return false;
    *acl = (struct acl){
        .resource_type = type,
        .resource = json_keep_string(arena, resource),
        .pattern_type = pattern,
        .principal = json_keep_string(arena, principal),
        .host = json_keep_string(arena, host),
        .operation = operation,
        .permission = permission,
    };
    return acl_problem(acl) == NULL;
}

static bool unpack_hex(const char *text, void *bytes, size_t size)
{
    return strlen(text) == 2 * size &&
           sodium_hex2bin(bytes, size, text, 2 * size, NULL, NULL, NULL) == 0;
}

static bool unpack_user(json_t *json, struct arena *arena, struct credential *user)
{
    const char *name, *salt, *stored_key, *server_key;
    int mechanism, iterations;

    if (json_unpack(json, "{s:[s, i], s:i, s:s, s:s, s:s}", "user", &name, &mechanism, "iterations",
                    &iterations, "salt", &salt, "stored_key", &stored_key, "server_key",
                    &server_key) != 0)
        return false;
    *user = (struct credential){
        .user = json_keep_string(arena, name),
        .salt = slice_of(arena_allocate(arena, strlen(salt)), strlen(salt) / 2),
        .mechanism = mechanism,
        .iterations = iterations,
    };
    return (mechanism == MECHANISM_SCRAM_256 || mechanism == MECHANISM_SCRAM_512) &&
           iterations >= SCRAM_MIN_ITERATIONS && iterations <= SCRAM_MAX_ITERATIONS &&
           unpack_hex(salt, (void *)user->salt.data, user->salt.size) &&
           unpack_hex(stored_key, &user->stored_key, scram_key_bytes(mechanism)) &&
           unpack_hex(server_key, &user->server_key, scram_key_bytes(mechanism));
}

static bool unpack_quota(json_t *json, struct arena *arena, struct quota *quota)
{
    const char *user, *client;
    unsigned user_scope, client_scope, kind;
    json_int_t rate;

    if (json_unpack(json, "{s:[i, s, i, s, i], s:I}", "quota", &user_scope, &user, &client_scope,
                    &client, &kind, "bytes_per_second", &rate) != 0)
        return false;
    *quota = (struct quota){
        .user = {.scope = user_scope, .name = json_keep_string(arena, user)},
        .client = {.scope = client_scope, .name = json_keep_string(arena, client)},
        .kind = kind,
        .bytes_per_second = rate,
    };
    return user_scope <= SCOPE_ABSENT && client_scope <= SCOPE_ABSENT && kind < QUOTA_KINDS &&
           rate > 0;
}

bool decode_rule(struct slice value, struct arena *arena, struct rule *rule)
{
    json_t *json = json_of_text(value);
    bool ok;

    if (json_object_get(json, "acl") != NULL) {
        *rule = (struct rule){.kind = RULE_ACL};
        ok = unpack_acl(json, arena, &rule->acl);
    } else if (json_object_get(json, "user") != NULL) {
        *rule = (struct rule){.kind = RULE_USER};
        ok = unpack_user(json, arena, &rule->user);
    } else {
        *rule = (struct rule){.kind = RULE_QUOTA};
        ok = unpack_quota(json, arena, &rule->quota);
    }
    json_decref(json);
    return ok;
}
