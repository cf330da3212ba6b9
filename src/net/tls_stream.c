/*
 * TLS over an inner stream, on that stream's loop. OpenSSL reads from the bytes that have arrived
 * and writes to a buffer, so it never blocks. The inner stream has an operation in flight only
 * while this stream has one, so nothing is in flight when the owner closes it.
 */
#include "millrace/net/tls_stream.h"

#include "millrace/base/packing.h"
#include "tls_problem.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

enum {
    RECORD_BYTES = SSL3_RT_MAX_PLAIN_LENGTH,
    RECORD_OVERHEAD_BYTES = 32,
    /* Ciphertext moves in steps that stay in the processor's cache. */
    STEP_BYTES = 256 * KIB,
    LENT_BYTES = 2 * RECORD_BYTES,
    /* Smaller pieces are gathered, so as to share a record. */
    GATHERED_MAX_BYTES = 4 * KIB,
};

struct tls_stream {
    struct stream stream;
    struct stream *inner;
    struct loop *loop;
    SSL *session;
    struct task advance;
    struct sliced_task handshake;
    bool is_in_slice;
    struct tls_diagnosis diagnosis;
    int failure;

    struct stream_receive *receive;
    bool only_shakes_hands;
    struct stream_receive inner_receive;
    bool is_receiving;
    bool input_has_ended;
    struct slice input; /* in `kept`, or lent by the inner stream */
    byte_vector kept;

    struct stream_send *send;
    size_t piece_index;
    int64_t piece_done_bytes;
    int64_t unsent_bytes;
    struct piece output;  /* being filled */
    struct piece sending; /* each has a buffer only while it has a use for one */
    struct stream_send inner_send;
    int send_failure;
};

static BIO_METHOD *method;

static struct tls_stream *self_of(const struct stream *stream)
{
    return CONTAINER_OF(stream, struct tls_stream, stream);
}

static int give_input(BIO *bio, char *bytes, int capacity)
{
    struct tls_stream *self = BIO_get_data(bio);
    size_t size = MIN(self->input.size, (size_t)capacity);

    BIO_clear_retry_flags(bio);
    if (size == 0) {
        BIO_set_retry_read(bio);
        return -1;
    }
    memcpy(bytes, self->input.data, size);
    self->input = slice_skip(self->input, size);
    return (int)size;
}

static void reserve_output(struct tls_stream *self, int64_t size_bytes)
{
    struct buffer *old = self->output.buffer;

    if (old != NULL && self->output.size_bytes + size_bytes <= (int64_t)old->capacity)
        return;
    self->output.buffer = buffer_create(2 * self->output.size_bytes + size_bytes);
    if (old != NULL)
        memcpy(self->output.buffer->data, old->data, self->output.size_bytes);
    buffer_release(old);
}

static int take_output(BIO *bio, const char *bytes, int size)
{
    struct tls_stream *self = BIO_get_data(bio);

    reserve_output(self, size);
    memcpy(self->output.buffer->data + self->output.size_bytes, bytes, size);
    self->output.size_bytes += size;
    return size;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static void create_method(void)
{
    method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "stream");
    CHECK(method != NULL && BIO_meth_set_read(method, give_input) &&
          BIO_meth_set_write(method, take_output) && BIO_meth_set_ctrl(method, control));
}

static void note_result(struct tls_stream *self, int result)
{
    int code = SSL_get_error(self->session, result);

    if (code == SSL_ERROR_ZERO_RETURN) {
        self->input_has_ended = true;
    } else if (code != SSL_ERROR_NONE && code != SSL_ERROR_WANT_READ) {
        self->failure = -EPROTO;
        self->stream.problem = tls_explain_failure(&self->diagnosis, self->session);
    }
    ERR_clear_error();
}

/* Returns whether it has begun a send. */
static bool flush(struct tls_stream *self)
{
    if (self->output.size_bytes == 0 || self->send_failure != 0)
        return false;
    self->sending = self->output;
    self->output = (struct piece){0};
    self->inner_send.pieces = &self->sending;
    self->inner->send(self->inner, &self->inner_send);
    return true;
}

static struct slice unsent_part(const struct tls_stream *self)
{
    const struct piece *piece = &self->send->pieces[self->piece_index];

    return slice_skip(slice_of(piece->buffer->data + piece->position, piece->size_bytes),
                      self->piece_done_bytes);
}

static struct slice take_plaintext(struct tls_stream *self, size_t limit_bytes)
{
    struct slice part = unsent_part(self), taken = slice_of(part.data, MIN(part.size, limit_bytes));

    self->piece_index += taken.size == part.size;
    self->piece_done_bytes =
        taken.size == part.size ? 0 : self->piece_done_bytes + (int64_t)taken.size;
    self->unsent_bytes -= (int64_t)taken.size;
    self->send->sent_bytes += (int64_t)taken.size;
    return taken;
}

static void encrypt_record(struct tls_stream *self)
{
    uint8_t gathered[RECORD_BYTES];
    struct slice record = {.data = gathered};

    if (unsent_part(self).size > GATHERED_MAX_BYTES)
        record = take_plaintext(self, RECORD_BYTES);
    while (record.data == gathered && record.size < RECORD_BYTES && self->unsent_bytes > 0) {
        struct slice part = take_plaintext(self, RECORD_BYTES - record.size);

        memcpy(gathered + record.size, part.data, part.size);
        record.size += part.size;
    }

    int result = SSL_write(self->session, record.data, (int)record.size);

    if (result <= 0) {
        note_result(self, result);
        self->failure = -EPROTO;
    }
}

static bool send_more(struct tls_stream *self)
{
    int64_t step = MIN(self->unsent_bytes, STEP_BYTES - 2 * RECORD_BYTES);

    if (step > 0 && self->failure == 0 && self->send_failure == 0)
        reserve_output(self, MIN(self->unsent_bytes, step + RECORD_BYTES) +
                                 (step / GATHERED_MAX_BYTES + 2) * RECORD_OVERHEAD_BYTES);
    for (int64_t goal = self->unsent_bytes - step;
         self->unsent_bytes > goal && self->failure == 0 && self->send_failure == 0;)
        encrypt_record(self);
    return flush(self);
}

static void advance_send(struct tls_stream *self)
{
    struct stream_send *send = self->send;

    if (self->sending.buffer != NULL || send_more(self))
        return;
    self->send = NULL;
    send->done(send, self->send_failure ?: self->failure);
}

static size_t decrypt(struct tls_stream *self, uint8_t *into, size_t capacity)
{
    size_t size = 0, more;

    if (self->only_shakes_hands && self->failure == 0)
        note_result(self, SSL_do_handshake(self->session));
    while (!self->only_shakes_hands && self->failure == 0 && size < capacity &&
           (self->input.size > 0 || SSL_pending(self->session) > 0)) {
        if (SSL_read_ex(self->session, into + size, capacity - size, &more) != 1) {
            note_result(self, 0);
            break;
        }
        size += more;
    }
    return size;
}

/*
 * The rest of a large frame is received into a buffer of the stream's own. Between frames it
 * borrows the inner stream's, so that an idle connection holds none.
 */
static void receive_more(struct tls_stream *self)
{
    size_t wanted = self->receive->into != NULL ? self->receive->capacity : 0;

    self->inner_receive.into = NULL;
    self->kept.count = 0;
    if (wanted >= RECORD_BYTES) {
        self->inner_receive.capacity = MIN(wanted + RECORD_BYTES, (size_t)STEP_BYTES);
        VECTOR_RESERVE(&self->kept, self->inner_receive.capacity);
        self->inner_receive.into = self->kept.items;
    } else {
        VECTOR_FREE(&self->kept);
    }
    self->is_receiving = true;
    self->inner->receive(self->inner, &self->inner_receive);
}

static void keep_input(struct tls_stream *self, bool input_is_lent)
{
    if (input_is_lent && self->input.size > 0) {
        pack_bytes(&self->kept, self->input);
        self->input = packed(&self->kept);
    }
}

/*
 * Anyone who can connect can make the broker compute a signature. So all clients' handshakes queue
 * in one share of the shard's time.
 */
static bool must_wait_for_slice(const struct tls_stream *self)
{
    return self->input.size > 0 && !self->is_in_slice && !SSL_is_init_finished(self->session) &&
           SSL_is_server(self->session);
}

static void advance_receive(struct tls_stream *self, bool input_is_lent)
{
    struct stream_receive *receive = self->receive;
    uint8_t lent[LENT_BYTES];

    if (receive == NULL || self->is_receiving ||
        (self->sending.buffer != NULL && self->send == NULL))
        return;
    if (must_wait_for_slice(self)) {
        keep_input(self, input_is_lent);
        scheduler_queue(loop_scheduler(self->loop), &self->handshake);
        return;
    }
    self->is_in_slice = false;

    uint8_t *into = receive->into ?: lent;
    int64_t result =
        (int64_t)decrypt(self, into, receive->into != NULL ? receive->capacity : sizeof(lent));

    keep_input(self, input_is_lent);
    if (result == 0 && self->send == NULL && flush(self))
        return;
    if (result == 0)
        result = self->failure;
    if (result == 0 && self->only_shakes_hands && SSL_is_init_finished(self->session))
        result = 1;
    if (result == 0 && !self->input_has_ended) {
        receive_more(self);
        return;
    }
    self->receive = NULL;
    self->only_shakes_hands = false;
    receive->done(receive, into, result);
}

static void advance(struct tls_stream *self, bool input_is_lent)
{
    /*
     * A receive's completion may close the stream, but only if no send is in flight. So this is
     * read first.
     */
    bool is_sending = self->send != NULL;

    advance_receive(self, input_is_lent);
    if (is_sending)
        advance_send(self);
}

static void run_advance(struct task *task)
{
    advance(CONTAINER_OF(task, struct tls_stream, advance), false);
}

static void run_handshake(struct sliced_task *task)
{
    struct tls_stream *self = CONTAINER_OF(task, struct tls_stream, handshake);

    /* The connection has been shut down meanwhile, so the handshake is not worth computing. */
    if (self->diagnosis.was_shut_down)
        self->input.size = 0;
    self->is_in_slice = true;
    advance(self, false);
}

static void on_received(struct stream_receive *receive, const uint8_t *bytes, int64_t result)
{
    struct tls_stream *self = CONTAINER_OF(receive, struct tls_stream, inner_receive);

    self->is_receiving = false;
    /* If this is only part of a record, the rest must not wait again. */
    receive->may_wait_ns = 0;
    self->input = slice_of(bytes, MAX(result, 0));
    tls_note_input(&self->diagnosis, self->input);
    self->input_has_ended = result <= 0;
    if (result < 0)
        self->failure = (int)result;
    if (result <= 0 && !SSL_is_init_finished(self->session))
        self->stream.problem = tls_explain_departure(&self->diagnosis, self->session);
    advance(self, receive->into == NULL);
}

static void on_sent(struct stream_send *send, int result)
{
    struct tls_stream *self = CONTAINER_OF(send, struct tls_stream, inner_send);

    buffer_release(self->sending.buffer);
    self->sending.buffer = NULL;
    self->send_failure = result;
    advance(self, false);
}

static void start_receive(struct stream *stream, struct stream_receive *receive)
{
    struct tls_stream *self = self_of(stream);

    CHECK(self->receive == NULL);
    self->receive = receive;
    self->inner_receive.may_wait_ns = receive->may_wait_ns;
    if (self->input.size > 0 || SSL_pending(self->session) > 0 || self->failure != 0 ||
        self->input_has_ended || self->only_shakes_hands || self->output.size_bytes > 0)
        loop_defer(self->loop, &self->advance);
    else
        receive_more(self);
}

static void start_send(struct stream *stream, struct stream_send *send)
{
    struct tls_stream *self = self_of(stream);

    CHECK(self->send == NULL);
    self->send = send;
    self->piece_index = self->piece_done_bytes = self->unsent_bytes = send->sent_bytes = 0;
    for (size_t i = 0; i < send->piece_count; i++)
        self->unsent_bytes += send->pieces[i].size_bytes;
    if (self->sending.buffer == NULL && !send_more(self))
        loop_defer(self->loop, &self->advance);
}

/* No close_notify is sent: every frame carries its length, so none can be cut short unnoticed. */
static void shut_down(struct stream *stream)
{
    self_of(stream)->diagnosis.was_shut_down = true;
    self_of(stream)->inner->shut_down(self_of(stream)->inner);
}

static void close_stream(struct stream *stream)
{
    struct tls_stream *self = self_of(stream);

    CHECK(self->receive == NULL && self->send == NULL);
    loop_cancel(self->loop, &self->advance);
    scheduler_cancel(loop_scheduler(self->loop), &self->handshake);
    self->inner->close(self->inner);
    SSL_free(self->session);
    buffer_release(self->output.buffer);
    VECTOR_FREE(&self->kept);
    tls_diagnosis_free(&self->diagnosis);
    free(self);
}

struct stream *tls_stream_wrap(struct loop *loop, struct stream *inner, SSL *session)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct tls_stream *self = NEW(struct tls_stream);

    *self = (struct tls_stream){
        .stream = {.peer = inner->peer,
                   .receive = start_receive,
                   .send = start_send,
                   .shut_down = shut_down,
                   .close = close_stream,
                   .sends_only_buffers = true},
        .inner = inner,
        .loop = loop,
        .session = session,
        .advance.run = run_advance,
        .handshake = {.run = run_handshake, .share = &loop_scheduler(loop)->handshakes},
        .inner_receive.done = on_received,
        .inner_send = {.piece_count = 1, .done = on_sent}};
    pthread_once(&once, create_method);

    BIO *bio = BIO_new(method);

    CHECK(bio != NULL);
    BIO_set_data(bio, self);
    BIO_set_init(bio, 1);
    SSL_set_bio(session, bio, bio);
    tls_diagnosis_attach(&self->diagnosis, session);
    return &self->stream;
}

void tls_stream_shake_hands(struct stream *stream, struct stream_receive *receive)
{
    self_of(stream)->only_shakes_hands = true;
    start_receive(stream, receive);
}

bool tls_stream_is_established(const struct stream *stream)
{
    return SSL_is_init_finished(self_of(stream)->session);
}

const SSL *tls_stream_session(const struct stream *stream)
{
    return self_of(stream)->session;
}
