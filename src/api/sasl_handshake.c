/*
 * SaslHandshake selects the mechanism for a login, and lists those that the listener enables. From
 * version 1 a client that has logged in may start another login, so that its connection outlasts
 * connections.max.reauth.ms (KIP-368). PLAIN and SCRAM are the only mechanisms.
 */
#include "handlers.h"

struct sasl_handshake {
    struct sasl_handshake_request in;
    struct sasl_handshake_response out;
};

static enum step refuse(struct request *request, enum kafka_error error)
{
    struct sasl_handshake *handshake = request_state(request);

    handshake->out.error_code = (int16_t)error;
    request->shard->counters.failed_logins++;
    /* On a listener without SASL the connection is still usable, so it stays open. */
    if (request_listener_security(request)->mechanisms != 0)
        exchange_make_last(&request->exchange);
    return STEP_REPLY;
}

static enum step answer(struct request *request)
{
    struct sasl_handshake *handshake = request_state(request);
    struct client_state *client = request->client;
    struct wire_string_array *names = &handshake->out.mechanisms;
    unsigned enabled = request_listener_security(request)->mechanisms;
    enum mechanism mechanism = mechanism_named(handshake->in.mechanism);

    names->items = ARENA_NEW(&request->arena, struct slice, MECHANISM_END);
    for (enum mechanism each = MECHANISM_NONE + 1; each < MECHANISM_END; each++)
        if (enabled & 1U << each)
            names->items[names->count++] = slice_of_text(mechanism_name(each));
    if (enabled == 0 || client->phase == LOGIN_UNDER_WAY ||
        (client->phase == LOGIN_DONE && request_version(request) == 0)) {
        request_warn(request,
                     enabled == 0
                         ? "this listener has no SASL; check the client's security.protocol"
                         : "it is out of turn");
        return refuse(request, KAFKA_ILLEGAL_SASL_STATE);
    }
    if (!(enabled & 1U << mechanism)) {
        request_warn(request, "\"%.*s\" is not among sasl.enabled.mechanisms",
                     (int)MIN(handshake->in.mechanism.size, 32U), handshake->in.mechanism.data);
        return refuse(request, KAFKA_UNSUPPORTED_SASL_MECHANISM);
    }
    client->phase = LOGIN_UNDER_WAY;
    client->mechanism = mechanism;
    client->sends_bare_tokens = request_version(request) == 0;
    client->sasl = NEW(struct sasl_exchange);
    return STEP_REPLY;
}

const struct handler sasl_handshake_handler = {HANDLER(sasl_handshake, answer)};
