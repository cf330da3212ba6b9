/*
 * The sliding window that every decoder fills, and the lenient decoders, which are the codecs' own
 * libraries. The strict ones are in strict_*.c. Runs on the thread that owns the decompressor.
 */
#include "codec.h"

#include <isa-l/igzip_lib.h>
#include <lz4frame.h>
#include <pthread.h>
#include <snappy-c.h>
#include <zstd.h>
#include <zstd_errors.h>

enum {
    /*
     * More than this, in the window or in zstd's, is not kept for the next batch. It leaves room
     * for lz4's largest block, 4 MiB, which Go's producers declare however small the batch.
     */
    KEPT_BYTES = 5 * MIB,
    /* Only zstd's levels from 20 up look further back than this. */
    LONG_HISTORY_BYTES = 8 * MIB,
    /* What level 22 asks for, and the most that consumers accept. Only the used part is touched. */
    ZSTD_WINDOW_BITS = 27,
    LZ4_INDEPENDENT_BLOCKS = 0x20,
    LZ4_NEEDS_DICTIONARY = 0x01,
    /* Snappy's densest element copies 64 bytes with 3. */
    SNAPPY_BEST_RATIO = 22,
    XERIAL_HEADER_BYTES = 16,
    LARGE_BATCH_BYTES = 2 * MIB,
};

static pthread_mutex_t large_batch_turn = PTHREAD_MUTEX_INITIALIZER;

static void wait_for_turn_if_large(struct decompressor *self, size_t more_bytes)
{
    if (self->takes_turns && !self->has_turn &&
        self->produced_bytes + (int64_t)more_bytes > LARGE_BATCH_BYTES) {
        pthread_mutex_lock(&large_batch_turn);
        self->has_turn = true;
    }
}

static void fail_too_large(struct decompressor *self)
{
    self->status = DECOMPRESS_TOO_LARGE;
    self->problem = "the records decompress to more than the broker allows";
}

static void stop(struct decompressor *self)
{
    self->status = DECOMPRESS_STOPPED;
    self->problem = "the records were not read to their end";
}

static bool exceeds_limit(const struct decompressor *self, size_t more_bytes)
{
    return self->produced_bytes + (int64_t)more_bytes > self->limit_bytes;
}

static void gzip_begin(struct decompressor *self)
{
    if (self->gzip == NULL)
        self->gzip = NEW(struct inflate_state);
    isal_inflate_init(self->gzip);
    self->gzip->crc_flag = ISAL_GZIP;
}

static void gzip_step(struct decompressor *self)
{
    struct inflate_state *state = self->gzip;

    state->next_in = (uint8_t *)self->input.data;
    state->avail_in = (uint32_t)self->input.size;
    state->next_out = codec_make_room(self, STEP_BYTES);
    state->avail_out = STEP_BYTES;
    if (isal_inflate(state) != ISAL_DECOMP_OK) {
        codec_advance(self, 0, STEP_BYTES - state->avail_out);
        codec_fail(self, "the gzip stream is damaged");
        return;
    }
    codec_advance(self, self->input.size - state->avail_in, STEP_BYTES - state->avail_out);
    if (state->block_state != ISAL_BLOCK_FINISH) {
        if (state->avail_out > 0)
            codec_fail(self, "the gzip stream is cut short");
    } else if (self->input.size > 0) {
        gzip_begin(self); /* another member */
    } else {
        self->status = DECOMPRESS_END;
    }
}

/* Java clients wrap snappy blocks in the framing of the xerial library; others send one bare. */
static void snappy_begin(struct decompressor *self)
{
    self->xerial = codec_input_starts_with(self, "\x82SNAPPY\0", 8);
    if (!self->xerial)
        return;
    if (self->input.size < XERIAL_HEADER_BYTES)
        codec_fail(self, "the snappy stream is cut short");
    else
        codec_advance(self, XERIAL_HEADER_BYTES, 0);
}

static bool snappy_take_block(struct decompressor *self, struct slice *block)
{
    size_t size = self->input.size;

    if (self->xerial) {
        if (size < sizeof(int32_t))
            return false;
        size = (uint32_t)load_i32(self->input.data);
        codec_advance(self, sizeof(int32_t), 0);
        if (size > self->input.size)
            return false;
    }
    *block = slice_of(self->input.data, size);
    codec_advance(self, size, 0);
    return true;
}

static void snappy_step(struct decompressor *self)
{
    struct slice block;
    size_t size;

    if (!snappy_take_block(self, &block)) {
        codec_fail(self, "the snappy stream is cut short");
    } else if (snappy_uncompressed_length((const char *)block.data, block.size, &size) !=
                   SNAPPY_OK ||
               size > block.size * SNAPPY_BEST_RATIO) {
        codec_fail(self, "a snappy block has an impossible length");
    } else if (exceeds_limit(self, size)) {
        fail_too_large(self);
    } else if (self->observer != NULL && !self->observer->may_hold(self->observer, size)) {
        stop(self);
    } else {
        wait_for_turn_if_large(self, size);

        char *out = (char *)codec_make_room(self, size);

        codec_advance(self, 0, size);
        if (snappy_uncompress((const char *)block.data, block.size, out, &size) != SNAPPY_OK)
            codec_fail(self, "the snappy stream is damaged");
        else if (self->input.size == 0)
            self->status = DECOMPRESS_END;
    }
}

/* Java consumers read one frame of independent blocks, which is less than the library takes. */
static void lz4_begin(struct decompressor *self)
{
    if (self->lz4 == NULL)
        CHECK(!LZ4F_isError(LZ4F_createDecompressionContext(&self->lz4, LZ4F_VERSION)));
    if (self->input.size <= 4 || !codec_input_starts_with(self, "\x04\x22\x4d\x18", 4))
        codec_fail(self, "the records are not an lz4 frame");
    else if (!(self->input.data[4] & LZ4_INDEPENDENT_BLOCKS))
        codec_fail(self, "the lz4 frame has linked blocks");
    else if (self->input.data[4] & LZ4_NEEDS_DICTIONARY)
        codec_fail(self, "the lz4 frame needs a dictionary");
}

static void lz4_step(struct decompressor *self)
{
    size_t consumed = self->input.size;
    size_t produced = STEP_BYTES;
    size_t expected = LZ4F_decompress(self->lz4, codec_make_room(self, STEP_BYTES), &produced,
                                      self->input.data, &consumed, NULL);

    if (LZ4F_isError(expected)) {
        codec_fail(self, "the lz4 frame is damaged");
        return;
    }
    codec_advance(self, consumed, produced);
    if (expected == 0 && self->input.size == 0)
        self->status = DECOMPRESS_END;
    else if (expected == 0)
        codec_fail(self, "bytes follow the lz4 frame");
    else if (self->input.size == 0 && produced < STEP_BYTES)
        codec_fail(self, "the lz4 frame is cut short");
}

static void zstd_begin(struct decompressor *self)
{
    if (self->zstd == NULL) {
        self->zstd = ZSTD_createDCtx();
        CHECK(self->zstd != NULL);
        CHECK(!ZSTD_isError(
            ZSTD_DCtx_setParameter(self->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS)));
    }
    ZSTD_DCtx_reset(self->zstd, ZSTD_reset_session_only);
}

static void zstd_step(struct decompressor *self)
{
    ZSTD_inBuffer in = {self->input.data, self->input.size, 0};
    ZSTD_outBuffer out = {codec_make_room(self, STEP_BYTES), STEP_BYTES, 0};
    size_t expected = ZSTD_decompressStream(self->zstd, &out, &in);

    codec_advance(self, in.pos, out.pos);
    if (ZSTD_getErrorCode(expected) == ZSTD_error_frameParameter_windowTooLarge)
        codec_fail(self, "the zstd frame needs a window of more than 128 MiB");
    else if (ZSTD_isError(expected))
        codec_fail(self, "the zstd frame is damaged");
    else if (self->input.size == 0 && expected == 0)
        self->status = DECOMPRESS_END;
    else if (self->input.size == 0 && out.pos < STEP_BYTES)
        codec_fail(self, "the zstd frame is cut short");
}

static const struct codec gzip_codec = {.begin = gzip_begin, .step = gzip_step};
static const struct codec snappy_codec = {.begin = snappy_begin, .step = snappy_step};
static const struct codec lz4_codec = {.begin = lz4_begin, .step = lz4_step};
static const struct codec zstd_codec = {.begin = zstd_begin, .step = zstd_step};

/* Both consumers decode whatever libsnappy does, so snappy needs no strict decoder. */
static const struct codec *const codecs[CODEC_COUNT][2] = {
    [CODEC_GZIP] = {[DECOMPRESS_LENIENT] = &gzip_codec, [DECOMPRESS_STRICT] = &strict_gzip_codec},
    [CODEC_SNAPPY] = {[DECOMPRESS_LENIENT] = &snappy_codec, [DECOMPRESS_STRICT] = &snappy_codec},
    [CODEC_LZ4] = {[DECOMPRESS_LENIENT] = &lz4_codec, [DECOMPRESS_STRICT] = &strict_lz4_codec},
    [CODEC_ZSTD] = {[DECOMPRESS_LENIENT] = &zstd_codec, [DECOMPRESS_STRICT] = &strict_zstd_codec},
};

struct decompressor *decompressor_create(void)
{
    return NEW(struct decompressor);
}

struct decompressor *decompressor_create_taking_turns(void)
{
    struct decompressor *self = decompressor_create();

    self->takes_turns = true;
    return self;
}

bool decompressor_has_turn(const struct decompressor *self)
{
    return self->has_turn;
}

void decompressor_end_turn(struct decompressor *self)
{
    CHECK(self->has_turn);
    VECTOR_FREE(&self->window);
    ZSTD_freeDCtx(self->zstd);
    self->zstd = NULL;
    self->has_turn = false;
    pthread_mutex_unlock(&large_batch_turn);
}

void decompressor_destroy(struct decompressor *self)
{
    if (self == NULL)
        return;
    CHECK(!self->has_turn);
    VECTOR_FREE(&self->window);
    free(self->gzip);
    free(self->strict_gzip);
    free(self->strict_lz4);
    free(self->strict_zstd);
    LZ4F_freeDecompressionContext(self->lz4);
    ZSTD_freeDCtx(self->zstd);
    free(self);
}

void decompress_begin(struct decompressor *self, enum batch_codec codec, enum decompress_mode mode,
                      struct slice input, int64_t limit_bytes)
{
    CHECK(codec > CODEC_NONE && codec < CODEC_COUNT);
    self->codec = codecs[codec][mode];
    self->history_bytes = 0;
    self->status = DECOMPRESS_MORE;
    self->input = input;
    self->produced_bytes = 0;
    self->limit_bytes = limit_bytes;
    self->observer = NULL;
    self->codec->begin(self);
}

void decompress_observe(struct decompressor *self, struct decompress_observer *observer)
{
    self->observer = observer;
}

/* Drops what was read and is too old to copy from. Returns where the unread bytes now start. */
static size_t slide_window(struct decompressor *self, size_t unread_bytes)
{
    size_t start = self->window.count - unread_bytes, history = self->history_bytes;
    /* History is moved only once much can be dropped, or a long one would move at every step. */
    size_t slack = history > LONG_HISTORY_BYTES ? history / 8 : history;

    if (start >= history + slack) {
        VECTOR_DROP_FIRST(&self->window, start - history);
        return history;
    }
    /* Growing by steps would hold two copies of a long history. Untouched room costs nothing. */
    if (history > LONG_HISTORY_BYTES && start > KEPT_BYTES)
        VECTOR_RESERVE(&self->window, history + slack - start + MIB);
    return start;
}

/* Whether the observer lets the stream go on, after a step that began at `start` in the window. */
static bool observe_step(struct decompressor *self, size_t start)
{
    struct decompress_observer *observer = self->observer;

    return observer->may_hold(observer, MIN(self->history_bytes, self->window.count)) &&
           observer->take_step(observer, slice_skip(packed(&self->window), start));
}

static void step(struct decompressor *self)
{
    size_t start = self->window.count;

    wait_for_turn_if_large(self, 0);
    self->codec->step(self);

    bool is_sound = self->status == DECOMPRESS_MORE || self->status == DECOMPRESS_END;

    if (exceeds_limit(self, 0))
        fail_too_large(self);
    else if (is_sound && self->observer != NULL && !observe_step(self, start))
        stop(self);
}

enum decompress_status decompress_fill(struct decompressor *self, struct slice *unread,
                                       size_t wanted)
{
    if (self->status != DECOMPRESS_MORE)
        return self->status;

    size_t start = slide_window(self, unread->size);

    while (self->status == DECOMPRESS_MORE && self->window.count - start < wanted)
        step(self);
    *unread = slice_skip(packed(&self->window), start);
    return self->status;
}

void decompress_expect(struct decompressor *self, size_t size)
{
    if (self->status == DECOMPRESS_MORE && exceeds_limit(self, size))
        fail_too_large(self);
}

const char *decompress_problem(const struct decompressor *self)
{
    return self->problem;
}

int64_t decompress_end(struct decompressor *self)
{
    self->window.count = 0;
    if (self->window.capacity > KEPT_BYTES)
        VECTOR_FREE(&self->window);
    if (self->codec == &zstd_codec && self->produced_bytes > KEPT_BYTES) {
        ZSTD_freeDCtx(self->zstd);
        self->zstd = NULL;
    }
    /* LZ4F_resetDecompressionContext in 1.9.4 would carry this frame's size over to the next. */
    if (self->codec == &lz4_codec && self->status != DECOMPRESS_END) {
        LZ4F_freeDecompressionContext(self->lz4);
        self->lz4 = NULL;
    }
    return self->produced_bytes;
}
