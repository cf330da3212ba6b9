/*
 * SaslAuthenticate carries the tokens of a login: one for PLAIN, and two for SCRAM. After
 * SaslHandshake version 0 the tokens come as bare frames, which bare_token_handler serves with the
 * same steps. Unlike in Kafka, a user from the settings file or from the store may use any
 * mechanism that is enabled.
 *
 * Only the log says why a login failed. The client is told just that it did, after a delay, and an
 * unknown user goes through the same steps as a known one. A PLAIN password is hashed on the hasher
 * thread, since that takes milliseconds.
 */
#include "handlers.h"
#include "millrace/base/logger.h"

/*
 * The most passwords that one shard queues for the hasher. At about 2 ms each, more could not be
 * checked before their logins time out.
 */
enum { HASHING_MAX = 1024 };

struct authenticate {
    struct sasl_authenticate_request in;
    struct sasl_authenticate_response out;
    struct request *request;
    struct job hashing;
    struct slice password;
    bool is_proved;
    const char *problem;
};

/*
 * Copies the user's credential into the SASL exchange, or a fake one if there is none. A user in
 * the listener's settings takes precedence over a stored one. PLAIN can use either SCRAM
 * credential.
 */
static void find_credential(struct request *request, struct slice user)
{
    struct sasl_exchange *sasl = request->client->sasl;
    enum mechanism mechanism = request->client->mechanism;
    const struct rules *tables[] = {request_listener_security(request)->users,
                                    request->shard->image->rules};
    const struct credential *found = NULL;

    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (enum mechanism each = MECHANISM_SCRAM_256; each <= MECHANISM_SCRAM_512; each++)
            if (found == NULL && (each == mechanism || mechanism == MECHANISM_PLAIN))
                found = rules_find_credential(tables[i], user, each);
    /* A login with a stored credential is revoked if that credential is deleted. */
    if (found != NULL &&
        found == rules_find_credential(request->shard->image->rules, user, found->mechanism))
        login_rely_on(&request->client->login, request->shard, found);
    sasl->credential =
        found != NULL
            ? *found
            : credential_fake(&sasl->arena, user,
                              mechanism == MECHANISM_PLAIN ? MECHANISM_SCRAM_256 : mechanism,
                              request->shard->node->secret);
    sasl->credential.user = arena_copy(&sasl->arena, user);
    sasl->credential.salt = arena_copy(&sasl->arena, sasl->credential.salt);
    sasl->is_fake = found == NULL;
}

static void hash_on_hasher(struct job *job, struct loop *loop)
{
    struct authenticate *state = CONTAINER_OF(job, struct authenticate, hashing);

    (void)loop;
    state->is_proved =
        credential_has_password(&state->request->client->sasl->credential, state->password);
}

static void on_hashed(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct authenticate, hashing)->request;

    request->shard->hashing_count--;
    request_resume(request);
}

static enum step check_plain(struct request *request, struct slice user)
{
    struct authenticate *state = request_state(request);

    /* Clients treat a failed login as fatal, but they retry after a closed connection. */
    if (request->shard->hashing_count >= HASHING_MAX) {
        request_warn(request, "%d passwords are waiting to be checked", HASHING_MAX);
        return STEP_CLOSE;
    }
    find_credential(request, user);
    state->request = request;
    state->hashing = (struct job){.work = hash_on_hasher, .done = on_hashed};
    request->shard->hashing_count++;
    request->pending++;
    loop_start_job(request->shard->loop, request->shard->node->hasher, &state->hashing);
    return STEP_NEXT;
}

/* A bare token has no field for an error, so a failure closes the connection instead. */
static enum step reply(const struct request *request, bool is_bare)
{
    struct authenticate *state = request_state(request);

    state->out.auth_bytes = state->out.auth_bytes.data ? state->out.auth_bytes : slice_of_text("");
    if (!is_bare)
        return STEP_REPLY;
    return state->out.error_code == KAFKA_NONE ? STEP_REPLY_BARE : STEP_CLOSE;
}

static enum step challenge(struct request *request, struct slice user)
{
    struct authenticate *state = request_state(request);
    struct io *io = loop_io(request->shard->loop);
    struct uuid random;

    io->random(io, &random, sizeof(random));
    find_credential(request, user);
    state->out.auth_bytes = scram_challenge(request->client->sasl, random);
    return reply(request, request->client->sends_bare_tokens);
}

static enum step process_token(struct request *request)
{
    struct authenticate *state = request_state(request);
    struct client_state *client = request->client;
    struct slice token = state->in.auth_bytes, user;

    if (client->phase != LOGIN_UNDER_WAY) {
        request_warn(request, "no SaslHandshake came before it");
        state->out.error_code = KAFKA_ILLEGAL_SASL_STATE;
        state->out.error_message = slice_of_text("no login is under way");
        if (client->phase == LOGIN_AWAITED)
            exchange_make_last(&request->exchange);
        return STEP_REPLY;
    }
    if (client->mechanism == MECHANISM_PLAIN && plain_read(token, &user, &state->password))
        return check_plain(request, user);
    if (client->mechanism != MECHANISM_PLAIN && client->sasl->steps++ > 0) {
        state->out.auth_bytes = arena_copy(&request->arena, scram_verify(client->sasl, token));
        state->is_proved = state->out.auth_bytes.data != NULL;
    } else if (client->mechanism != MECHANISM_PLAIN &&
               scram_read_client_first(client->sasl, token, &user)) {
        return challenge(request, user);
    } else {
        state->problem = "its token is malformed, or asks to act as another user";
    }
    return STEP_NEXT;
}

/* Returns why the login fails, for the log, or NULL if it succeeds. */
static const char *login_problem(const struct authenticate *state,
                                 const struct client_state *client)
{
    if (state->problem != NULL)
        return state->problem;
    if (client->sasl->is_fake)
        return "there is no such user for that mechanism";
    if (!state->is_proved)
        return "the password is wrong";
    /* A client that logs in again must be the same user. */
    if (client->principal.data != NULL &&
        !slice_equal(client_user(client), client->sasl->credential.user))
        return "the connection is another user's";
    return NULL;
}

/* An unknown user's name is not logged, since it is often a password typed in the wrong place. */
static enum step check_login(struct request *request)
{
    struct authenticate *state = request_state(request);
    const struct client_state *client = request->client;
    struct slice user = client->sasl->credential.user;
    const char *problem = login_problem(state, client);

    if (problem == NULL)
        return STEP_NEXT;
    logger_warn_limited("refusing a %s login from %s%s%.*s: %s", mechanism_name(client->mechanism),
                        address_format(*exchange_peer(&request->exchange)).text,
                        user.size > 0 && !client->sasl->is_fake ? " as " : "",
                        SLICE_PRINT(client->sasl->is_fake ? slice_of(NULL, 0) : user), problem);
    request->shard->counters.failed_logins++;
    state->out = (struct sasl_authenticate_response){
        .error_code = KAFKA_SASL_AUTHENTICATION_FAILED,
        .error_message = slice_of_text("Authentication failed: Invalid username or password")};
    request_sleep(request, request->shard->node->config->failed_login_delay_ms);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct authenticate *state = request_state(request);
    struct client_state *client = request->client;
    bool is_bare = client->sends_bare_tokens;

    if (state->out.error_code == KAFKA_NONE) {
        client_log_in(request, client->sasl->credential.user);
        request->shard->counters.logins++;
        state->out.session_lifetime_ms = request->shard->node->config->login_lifetime_ms;
    } else {
        exchange_make_last(&request->exchange);
    }
    client_end_sasl(client);
    return reply(request, is_bare);
}

const struct handler sasl_authenticate_handler = {
    HANDLER(authenticate, process_token, check_login, answer), .hurry = request_wake};

static enum step use_frame_as_token(struct request *request)
{
    struct authenticate *state = request_state(request);

    state->in.auth_bytes = slice_of(request->exchange.frame, request->exchange.frame_bytes);
    return STEP_NEXT;
}

const struct handler bare_token_handler = {
    .state_bytes = sizeof(struct authenticate),
    .out_offset = offsetof(struct authenticate, out.auth_bytes),
    .steps = (enum step(*const[])(struct request *)){use_frame_as_token, process_token, check_login,
                                                     answer},
    .hurry = request_wake};
