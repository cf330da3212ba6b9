/*
 * A client's principal comes from SASL if the listener has it, or else from its TLS certificate.
 * With neither, it is User:ANONYMOUS.
 */
#include "client_state.h"

#include "api/fetch.h"
#include "millrace/base/logger.h"
#include "request.h"

static bool is_super_user(const struct authorizer_config *authorizer, struct slice principal)
{
    for (size_t i = 0; i < authorizer->super_user_count; i++)
        if (slice_equal(principal, slice_of_text(authorizer->super_users[i])))
            return true;
    return false;
}

static bool is_unrestricted(const struct authorizer_config *authorizer,
                            const struct client_state *client)
{
    VECTOR_EACH(alias, &client->aliases)
        if (alias->grants && is_super_user(authorizer, alias->principal))
            return true;
    return !authorizer->enabled || is_super_user(authorizer, client->principal);
}

void client_log_in(struct request *request, struct slice user)
{
    const struct config *config = request->shard->node->config;
    struct client_state *client = request->client;
    bool expires = client->mechanism != MECHANISM_NONE && config->login_lifetime_ms > 0;

    if (client->principal.data == NULL)
        client->principal = slice_of_text(memory_format(USER_PREFIX "%.*s", SLICE_PRINT(user)));
    client->is_unrestricted = is_unrestricted(&config->authorizer, client);
    client->login_ends_ms =
        expires ? loop_now_ms(request->shard->loop) + MIN(config->login_lifetime_ms, INT64_MAX / 2)
                : INT64_MAX;
    client->phase = LOGIN_DONE;
    exchange_admit(&request->exchange);
}

/*
 * Earlier versions mapped some certificates to another principal. This tells the operator if
 * super.users or an ACL still grants rights to that one.
 */
static void warn_of_lost_rights(const struct request *request)
{
    const struct shard *shard = request->shard;

    VECTOR_EACH(alias, &request->client->aliases)
        if (alias->used_to_grant &&
            (is_super_user(&shard->node->config->authorizer, alias->principal) ||
             acls_allow_principal(shard->image->rules, alias->principal)))
            logger_warn_limited(
                "the certificate from %s is %s by ssl.principal.mapping.rules, as in Kafka, so it "
                "no longer has the rights of %s; give them to the new name",
                address_format(*exchange_peer(&request->exchange)).text,
                request->client->principal.data, alias->principal.data);
}

static bool log_in_without_sasl(struct request *request)
{
    const SSL *session = exchange_tls_session(&request->exchange);
    struct error error;
    char *principal = NULL;

    if (session != NULL && !tls_find_user(request_listener_security(request)->tls, session,
                                          &principal, &request->client->aliases, &error)) {
        logger_warn_limited("closing the connection from %s: %s",
                            address_format(*exchange_peer(&request->exchange)).text, error.text);
        request->shard->counters.failed_logins++;
        return false;
    }
    /* The name given below is used only if there was no certificate. */
    request->client->principal = slice_of_text(principal);
    client_log_in(request, slice_of_text("ANONYMOUS"));
    warn_of_lost_rights(request);
    return true;
}

bool client_attach(struct request *request)
{
    void **slot = exchange_attachment(&request->exchange);

    request->client = *slot;
    if (request->client != NULL)
        return true;
    request->client = *slot = NEW(struct client_state);
    request->client->connected_ns = loop_now_ns(request->shard->loop);
    return request_listener_security(request)->mechanisms != 0 || log_in_without_sasl(request);
}

void client_end_sasl(struct client_state *client)
{
    if (client->sasl != NULL)
        arena_free(&client->sasl->arena);
    free(client->sasl);
    client->sasl = NULL;
    client->sends_bare_tokens = false;
}

void client_detach(void *argument)
{
    struct client_state *client = argument;

    client_end_sasl(client);
    login_end(&client->login);
    fetch_session_close(client->fetch_session);
    quota_client_release(client->quota_client);
    free((void *)client->principal.data);
    VECTOR_EACH(alias, &client->aliases)
        free((void *)alias->principal.data);
    free(client->owner_shares);
    free(client);
}

bool client_may_ask(const struct request *request)
{
    const struct client_state *client = request->client;
    int key = request->header.api_key;

    if (client->login.is_revoked) {
        request_warn(request, "the credential with which it logged in has been deleted");
        return false;
    }
    if ((client->phase == LOGIN_DONE &&
         loop_now_ms(request->shard->loop) < client->login_ends_ms) ||
        key == API_API_VERSIONS || key == API_SASL_HANDSHAKE || key == API_SASL_AUTHENTICATE)
        return true;
    request_warn(
        request,
        client->phase == LOGIN_DONE
            ? "its login is older than connections.max.reauth.ms"
            : "it has not logged in, and this listener needs SASL; check its security.protocol");
    return false;
}

struct quota_client *client_hold_quotas(const struct request *request)
{
    struct client_state *client = request->client;
    struct slice id = slice_of(request->header.client_id.data,
                               MIN(request->header.client_id.size, (size_t)QUOTA_CLIENT_ID_BYTES));

    if (client->principal.data == NULL)
        return NULL;
    /* The client id is in each request's header, so it can change within a connection. */
    if (client->quota_client == NULL || !slice_equal(client->quota_client->stats.client_id, id)) {
        quota_client_release(client->quota_client);
        client->quota_client =
            quota_client_open(request->shard, client_user(client), &client->aliases, id,
                              *exchange_peer(&request->exchange));
        if (client->software[0] != '\0')
            memcpy(client->quota_client->stats.software, client->software, SOFTWARE_BYTES);
    }
    client->quota_client->stats.requests++;
    return quota_client_hold(client->quota_client);
}
