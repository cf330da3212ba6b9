/*
 * What the API layer keeps for a connection between requests: who the client is, how far its login
 * has come, its fetch session, and its shares of the shards' time. Only the connection's shard may
 * use it, except where noted.
 */
#pragma once

#include "millrace/broker/logins.h"
#include "millrace/broker/quota.h"
#include "millrace/loop/scheduler.h"

struct request;

enum login_phase { LOGIN_AWAITED, LOGIN_UNDER_WAY, LOGIN_DONE };

enum validation_thread { VALIDATE_ON_SHARD, VALIDATE_ON_VALIDATOR, VALIDATE_ON_SLOW_VALIDATOR };

struct client_state {
    int64_t connected_ns; /* when its first request came */
    enum login_phase phase;
    enum mechanism mechanism;
    bool sends_bare_tokens;     /* after SaslHandshake version 0, a frame is just a SASL token */
    struct sasl_exchange *sasl; /* while a login is under way */
    int64_t login_ends_ms; /* by then it must have logged in again (connections.max.reauth.ms) */
    struct stored_login login;

    struct slice principal; /* null until the first login; it stays the same after that */
    struct aliases aliases;
    bool is_unrestricted;          /* there is no authorizer, or the client is a super user */
    char software[SOFTWARE_BYTES]; /* the name and version that it gave in ApiVersions */
    struct quota_client *quota_client;
    struct fetch_session *fetch_session;
    struct time_share time_share;
    /*
     * Its share of each shard's time, for calls to partitions' owners. Only shard i uses item i.
     * The array is allocated for the connection's first call that may be long.
     */
    struct time_share *owner_shares;
    enum validation_thread validation_thread; /* the first to try for its next batch */
    int64_t hints_until_ms; /* see leader_hint_is_refused; 0 until that is first called */
};

/*
 * Sets request->client, and creates it for a connection's first request. On a listener without SASL
 * that also logs the client in. It logs a warning and returns false if the client's certificate
 * maps to no principal.
 */
MUST_CHECK bool client_attach(struct request *request);
/* Frees a client_state when its connection closes. */
void client_detach(void *client);

/* Completes a login. Only the first on a connection sets the principal. */
void client_log_in(struct request *request, struct slice user);
/* Frees the state of the SASL exchange, if there is one. */
void client_end_sasl(struct client_state *client);

/*
 * Whether the state of the login allows this request. Without a current login, only ApiVersions and
 * the SASL requests are allowed. It logs a warning when it returns false.
 */
MUST_CHECK bool client_may_ask(const struct request *request);

/*
 * Counts the request in the quota_client for its user, client id and host. Returns a reference that
 * the caller must release. It returns NULL before the first login.
 */
struct quota_client *client_hold_quotas(const struct request *request);

/* The principal without its "User:" prefix. */
static inline struct slice client_user(const struct client_state *client)
{
    return slice_skip(client->principal, strlen(USER_PREFIX));
}
