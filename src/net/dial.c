/*
 * The steps of opening a connection: TCP, then the TLS handshake, then SaslHandshake and as many
 * SaslAuthenticate requests as the mechanism needs. It runs on the caller's loop, except that each
 * SASL token is computed on the hasher's.
 */
#include "millrace/net/dial.h"

#include "millrace/base/bytes.h"
#include "millrace/net/tls_stream.h"
#include "millrace/protocol/api.h"

enum { REPLY_MAX_BYTES = 64 * KIB, HANDSHAKE_VERSION = 1, AUTHENTICATE_VERSION = 0 };

struct dial_state {
    struct dial *dial;
    struct remote remote;
    struct stream_open open;
    struct stream *stream;
    bool is_cancelled;

    struct request_header header;
    struct piece request;
    struct stream_send send;
    struct stream_receive receive;
    byte_vector reply;

    struct job token_job;
    struct sasl_exchange sasl;
    struct uuid random;
    struct slice token;
    enum sasl_step step;
};

static const struct client_config *config_of(const struct dial_state *self)
{
    return self->dial->credentials->config;
}

/* `error` is NULL for a success. */
static void finish(struct dial_state *self, const struct error *error)
{
    struct dial *dial = self->dial;
    struct stream *stream = error == NULL ? self->stream : NULL;

    if (error != NULL && self->stream != NULL)
        self->stream->close(self->stream);
    VECTOR_FREE(&self->reply);
    arena_free(&self->sasl.arena);
    free(self);
    dial->state = NULL;
    dial->done(dial, stream, error);
}

static void fail(struct dial_state *self, int64_t result, const char *text)
{
    const char *problem = self->stream != NULL ? self->stream->problem : NULL;
    struct error error;

    error_describe(&error, problem != NULL ? 0 : (int)-result, "%s", problem ?: text);
    finish(self, &error);
}

static void ask(struct dial_state *self, enum api_key key, int16_t version, const void *request)
{
    struct wire_writer writer = {0};

    self->header = (struct request_header){key, version, key, slice_of_text(OWN_CLIENT_ID)};
    CHECK(request_encode(&writer, &self->header, request));
    self->request =
        (struct piece){buffer_create(writer.bytes.count), -1, 0, (int64_t)writer.bytes.count};
    memcpy(self->request.buffer->data, writer.bytes.items, writer.bytes.count);
    wire_writer_free(&writer);
    self->reply.count = 0;
    self->stream->send(self->stream, &self->send);
}

static void compute_token(struct job *job, struct loop *loop)
{
    struct dial_state *self = CONTAINER_OF(job, struct dial_state, token_job);

    (void)loop;
    self->step = sasl_client_step(&self->sasl, config_of(self), self->random, &self->token);
}

static void on_token_computed(struct job *job)
{
    struct dial_state *self = CONTAINER_OF(job, struct dial_state, token_job);

    if (self->step == SASL_SEND)
        ask(self, API_SASL_AUTHENTICATE, AUTHENTICATE_VERSION,
            &(struct sasl_authenticate_request){self->token});
    else if (self->step == SASL_DONE)
        finish(self, NULL);
    else
        fail(self, 0, "it did not prove that it knows the password");
}

static bool check_reply(struct dial_state *self, struct error *error)
{
    struct wire_reader reader = wire_reader_of(slice_skip(packed(&self->reply), FRAME_PREFIX_BYTES),
                                               &self->sasl.arena, REPLY_MAX_BYTES);
    bool is_handshake = self->header.api_key == API_SASL_HANDSHAKE;
    struct sasl_handshake_response handshake = {0};
    struct sasl_authenticate_response answer = {0};
    int32_t correlation_id;

    if (!response_decode(&reader, kafka_api_find(self->header.api_key), self->header.api_version,
                         &correlation_id, is_handshake ? (void *)&handshake : &answer))
        return error_set(error, "its answer to the login is malformed");
    if (handshake.error_code != KAFKA_NONE)
        return error_set(error, "that listener does not take %s",
                         handshake.error_code == KAFKA_UNSUPPORTED_SASL_MECHANISM
                             ? mechanism_name(config_of(self)->mechanism)
                             : "SASL");
    self->token = answer.auth_bytes;
    return answer.error_code == KAFKA_NONE ||
           error_set(error, "it refused the login as %s: %.*s", config_of(self)->login.user,
                     SLICE_PRINT(answer.error_message));
}

static void on_received(struct stream_receive *receive, const uint8_t *bytes, int64_t result)
{
    struct dial_state *self = CONTAINER_OF(receive, struct dial_state, receive);
    struct error error;

    if (result <= 0) {
        fail(self, result, "it closed the connection during the login");
        return;
    }
    pack_bytes(&self->reply, slice_of(bytes, result));

    uint32_t size = self->reply.count >= FRAME_PREFIX_BYTES ? load_i32(self->reply.items) : 0;

    if (size > REPLY_MAX_BYTES)
        fail(self, 0, "its answer to the login is too large, so it may expect TLS");
    else if (self->reply.count < FRAME_PREFIX_BYTES + size)
        self->stream->receive(self->stream, receive);
    else if (!check_reply(self, &error))
        finish(self, &error);
    else
        loop_start_job(self->dial->loop, self->dial->hasher, &self->token_job);
}

/* It reads the reply even if the send failed, since the broker's last words may give the cause. */
static void on_sent(struct stream_send *send, int result)
{
    struct dial_state *self = CONTAINER_OF(send, struct dial_state, send);

    (void)result;
    buffer_release(self->request.buffer);
    self->receive.done = on_received;
    self->stream->receive(self->stream, &self->receive);
}

static void log_in(struct dial_state *self)
{
    struct io *io = loop_io(self->dial->loop);

    if (config_of(self)->mechanism == MECHANISM_NONE) {
        finish(self, NULL);
        return;
    }
    io->random(io, &self->random, sizeof(self->random));
    ask(self, API_SASL_HANDSHAKE, HANDSHAKE_VERSION,
        &(struct sasl_handshake_request){
            slice_of_text(mechanism_name(config_of(self)->mechanism))});
}

static void on_handshake_done(struct stream_receive *receive, const uint8_t *bytes, int64_t result)
{
    struct dial_state *self = CONTAINER_OF(receive, struct dial_state, receive);

    (void)bytes;
    if (result > 0)
        log_in(self);
    else
        fail(self, result, "the TLS handshake was cut short");
}

static void on_connected(struct stream_open *open, struct stream *stream, int result)
{
    struct dial_state *self = CONTAINER_OF(open, struct dial_state, open);
    struct tls *tls = self->is_cancelled ? NULL : self->dial->credentials->tls;

    self->stream = stream;
    if (stream == NULL || self->is_cancelled) {
        fail(self, result, "cannot connect");
    } else if (tls == NULL) {
        log_in(self);
    } else {
        self->stream = tls_stream_wrap(self->dial->loop, stream, tls_begin(tls, self->remote.host));
        self->receive.done = on_handshake_done;
        tls_stream_shake_hands(self->stream, &self->receive);
    }
}

void dial_start(struct dial *dial, const struct remote *remote)
{
    struct network *network = loop_io(dial->loop)->network;
    struct dial_state *self = dial->state = NEW(struct dial_state);

    *self = (struct dial_state){
        .dial = dial,
        .remote = *remote,
        .open.done = on_connected,
        .send = {.pieces = &self->request, .piece_count = 1, .done = on_sent},
        .token_job = {.work = compute_token, .done = on_token_computed},
    };
    network->connect(network, remote->address, &self->open);
}

bool dial_cancel(struct dial *dial)
{
    struct dial_state *self = dial->state;

    if (self->stream != NULL && !self->is_cancelled)
        self->stream->shut_down(self->stream);
    self->is_cancelled = true;
    return self->stream != NULL;
}
