/* What is kept of a connection from one request to the next: who it is, and its fetch session. */
#pragma once

#include "millrace/broker/account.h"
#include "millrace/broker/logins.h"
#include "millrace/loop/scheduler.h"

struct request;

enum login_phase { LOGIN_AWAITED, LOGIN_UNDER_WAY, LOGIN_DONE };

enum validation_thread { VALIDATE_ON_SHARD, VALIDATE_ON_VALIDATOR, VALIDATE_ON_SLOW_VALIDATOR };

struct client_state {
    int64_t connected_ns; /* when its first request came */
    enum login_phase phase;
    enum mechanism mechanism;
    bool sends_bare_tokens;
    struct sasl_exchange *sasl; /* while a login is under way */
    int64_t login_ends_ms;
    struct stored_login login;

    struct slice principal; /* null until the first login; it stays the same after that */
    struct aliases aliases;
    bool is_unrestricted; /* there is no authorizer, or it is a super user */
    char software[SOFTWARE_BYTES];
    struct account *account;
    struct fetch_session *fetch_session;
    struct time_share time_share;
    /* Its share of each shard as an owner of partitions, which only that shard touches. They are
       made for its first call that may be long. */
    struct time_share *owner_shares;
    enum validation_thread validation_thread; /* where its next batch starts */
    int64_t hints_until_ms; /* see leader_hint_is_refused; 0 until it first asks where to go */
};

/* Sets the request's client. False, with a warning, if its certificate gives it no name. */
MUST_CHECK bool client_attach(struct request *request);
/* As a connection's attachment. */
void client_detach(void *client);

void client_log_in(struct request *request, struct slice user);
void client_end_sasl(struct client_state *client);

/* Whether it has come far enough to make this request. If not, it warns. */
MUST_CHECK bool client_may_ask(const struct request *request);

/* A reference to the account that the request counts in, or NULL before a login. */
struct account *client_account(const struct request *request);

static inline struct slice client_user(const struct client_state *client)
{
    return slice_skip(client->principal, strlen(USER_PREFIX));
}
