/*
 * AlterUserScramCredentials stores and deletes SCRAM credentials (KIP-554). The reply has one
 * result for each user, and if one of a user's edits is invalid, none is made. Unlike in Kafka, a
 * user that any broker's sasl.jaas.config defines is refused with POLICY_VIOLATION.
 */
#include "api/support/rule_changes.h"
#include "api/support/scram_users.h"
#include "handlers.h"
#include "millrace/base/logger.h"

enum { EDITS_MAX = 10000, SALT_MAX_BYTES = 1024 };

struct credential_edit {
    struct rule rule;
    struct slice salted_password; /* null for a deletion */
};

struct alter_users {
    struct alter_user_scram_credentials_request in;
    struct alter_user_scram_credentials_response out;
    struct rule_changes changes;
    size_t *change_ends; /* for each result, the index after its last change */
};

static struct outcome check_edit(const struct request *request, const struct credential_edit *edit)
{
    const struct credential *user = &edit->rule.user;

    if (user->user.size == 0 || user->user.size > RULE_NAME_MAX_BYTES ||
        !text_is_printable(user->user))
        return (struct outcome){.error = KAFKA_UNACCEPTABLE_CREDENTIAL,
                                .message = "a user's name is 1 to 1024 bytes of printable UTF-8"};
    if (user->mechanism != MECHANISM_SCRAM_256 && user->mechanism != MECHANISM_SCRAM_512)
        return (struct outcome){.error = KAFKA_UNSUPPORTED_SASL_MECHANISM,
                                .message = "the mechanism is unknown"};
    if (edit->salted_password.data == NULL)
        return rules_find(request->shard->image->rules, &edit->rule) != NULL
                   ? (struct outcome){.error = KAFKA_NONE}
                   : (struct outcome){.error = KAFKA_RESOURCE_NOT_FOUND,
                                      .message = "there is no such credential"};
    if (user->iterations < SCRAM_MIN_ITERATIONS || user->iterations > SCRAM_MAX_ITERATIONS)
        return (struct outcome){.error = KAFKA_UNACCEPTABLE_CREDENTIAL,
                                .message = "iterations must be from 4096 to 16384"};
    if (user->salt.size == 0 || user->salt.size > SALT_MAX_BYTES ||
        edit->salted_password.size != scram_key_bytes(user->mechanism))
        return (struct outcome){.error = KAFKA_UNACCEPTABLE_CREDENTIAL,
                                .message = "the salt or the salted password has a wrong size"};
    return (struct outcome){.error = KAFKA_NONE};
}

/*
 * Deleting a user of the settings file is refused, with the advice to remove it from the file. A
 * stored password that the file was hiding would then start to work. So any stored credentials are
 * deleted despite the refusal. This returns the refusal's message, extended to say so.
 */
static const char *delete_overridden(struct request *request, const struct credential_edit *edit,
                                     const char *refusal)
{
    struct alter_users *alter = request_state(request);
    size_t before = alter->changes.all.count;
    struct rule rule = edit->rule;

    for (rule.user.mechanism = MECHANISM_SCRAM_256; rule.user.mechanism <= MECHANISM_SCRAM_512;
         rule.user.mechanism++)
        if (rules_find(request->shard->image->rules, &rule) != NULL)
            rule_changes_add(request, &alter->changes, &rule, true);
    if (alter->changes.all.count == before)
        return refusal;
    return (const char *)arena_format(&request->arena, "%s. Only its stored password is deleted",
                                      refusal)
        .data;
}

/* The edits in [first, end) are all those of one user, sorted. */
static struct outcome add_changes_for_user(struct request *request, struct credential_edit *first,
                                           const struct credential_edit *end)
{
    struct alter_users *alter = request_state(request);
    const char *in_file = explain_file_user(request, first->rule.user.user);

    if (in_file != NULL && first->salted_password.data == NULL)
        in_file = delete_overridden(request, first, in_file);
    if (in_file != NULL)
        return (struct outcome){.error = KAFKA_POLICY_VIOLATION, .message = in_file};
    for (const struct credential_edit *edit = first; edit < end; edit++) {
        struct outcome outcome = check_edit(request, edit);

        if (outcome.error != KAFKA_NONE)
            return outcome;
        if (edit > first && rule_compare(&edit[-1].rule, &edit->rule) == 0)
            return (struct outcome){.error = KAFKA_DUPLICATE_RESOURCE,
                                    .message = "the request names a credential more than once"};
    }
    for (struct credential_edit *edit = first; edit < end; edit++) {
        struct scram_key salted = {0};

        if (edit->salted_password.data != NULL) {
            memcpy(salted.bytes, edit->salted_password.data, edit->salted_password.size);
            credential_set_keys(&edit->rule.user, &salted);
        }
        rule_changes_add(request, &alter->changes, &edit->rule, edit->salted_password.data == NULL);
    }
    return (struct outcome){.error = KAFKA_NONE};
}

static int compare_edits(const void *a, const void *b)
{
    return rule_compare(a, b);
}

/* Merges the deletions and upsertions into one array, in which each user's edits are neighbours. */
static struct credential_edit *
sort_edits(struct arena *arena, const struct alter_user_scram_credentials_request *in, size_t count)
{
    struct credential_edit *edits = ARENA_NEW(arena, struct credential_edit, count), *next = edits;

    VECTOR_EACH(each, &in->deletions)
        *next++ = (struct credential_edit){
            .rule = {.kind = RULE_USER,
                     .user = {each->name, .mechanism = (uint8_t)each->mechanism}}};
    VECTOR_EACH(each, &in->upsertions)
        *next++ = (struct credential_edit){
            .rule = {.kind = RULE_USER,
                     .user = {each->name, each->salt, (uint8_t)each->mechanism, each->iterations}},
            .salted_password =
                each->salted_password.data ? each->salted_password : slice_of_text("")};
    qsort(edits, count, sizeof(*edits), compare_edits);
    return edits;
}

static enum step propose(struct request *request)
{
    struct alter_users *alter = request_state(request);
    struct alter_user_scram_credentials_response_result_array *out = &alter->out.results;
    size_t count = alter->in.deletions.count + alter->in.upsertions.count;
    struct outcome common = {.error = check_cluster(request, OPERATION_ALTER)};

    if (count > EDITS_MAX) {
        request_warn(request, "it changes more than %d credentials", EDITS_MAX);
        return STEP_CLOSE;
    }

    struct credential_edit *edits = sort_edits(&request->arena, &alter->in, count);

    out->items =
        ARENA_NEW(&request->arena, struct alter_user_scram_credentials_response_result, count);
    alter->change_ends = ARENA_NEW(&request->arena, size_t, count);
    for (struct credential_edit *first = edits, *end = first; first < edits + count; first = end) {
        while (end < edits + count && slice_equal(end->rule.user.user, first->rule.user.user))
            end++;

        struct outcome outcome =
            common.error != KAFKA_NONE ? common : add_changes_for_user(request, first, end);

        alter->change_ends[out->count] = alter->changes.all.count;
        out->items[out->count++] = (struct alter_user_scram_credentials_response_result){
            .user = first->rule.user.user,
            .error_code = (int16_t)outcome.error,
            .error_message = slice_of_text(outcome.message)};
    }
    rule_changes_propose(request, &alter->changes, false);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct alter_users *alter = request_state(request);

    for (size_t i = 0; i < alter->out.results.count; i++) {
        struct outcome outcome = rule_changes_outcome(
            &alter->changes, i > 0 ? alter->change_ends[i - 1] : 0, alter->change_ends[i]);

        if (outcome.error != KAFKA_NONE) {
            alter->out.results.items[i].error_code = (int16_t)outcome.error;
            alter->out.results.items[i].error_message = slice_of_text(outcome.message);
        }
    }
    return STEP_REPLY;
}

const struct handler alter_user_scram_credentials_handler = {HANDLER(alter_users, propose, answer)};
