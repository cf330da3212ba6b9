#include "decompress.h"

#include "millrace/base/packing.h"

#include <isa-l/igzip_lib.h>
#include <lz4frame.h>
#include <snappy-c.h>
#include <zstd.h>
#include <zstd_errors.h>

enum {
    /* Most batches take one step, and a step's output is still in the L2 cache when it is read. */
    STEP_BYTES = 256 * KIB,
    /* More than this, in the window or in zstd's, is not kept for the next batch. */
    KEPT_BYTES = 4 * MIB,
    /* What level 22 asks for, and the most that consumers accept. Only the used part is touched. */
    ZSTD_WINDOW_BITS = 27,
    LZ4_INDEPENDENT_BLOCKS = 0x20,
    LZ4_NEEDS_DICTIONARY = 0x01,
    /* Snappy's densest element copies 64 bytes with 3. */
    SNAPPY_BEST_RATIO = 22,
    XERIAL_HEADER_BYTES = 16,
};

struct decompressor {
    enum batch_codec codec;
    enum decompress_status status;
    const char *problem;
    struct slice input;
    byte_vector window;
    int64_t produced_bytes;
    int64_t limit_bytes;

    struct inflate_state *gzip;
    bool xerial;
    LZ4F_dctx *lz4;
    ZSTD_DCtx *zstd;
};

static void fail(struct decompressor *self, const char *problem)
{
    self->status = DECOMPRESS_DAMAGED;
    self->problem = problem;
}

static void fail_too_large(struct decompressor *self)
{
    self->status = DECOMPRESS_TOO_LARGE;
    self->problem = "the records decompress to more than the broker allows";
}

static bool exceeds_limit(const struct decompressor *self, size_t more_bytes)
{
    return self->produced_bytes + (int64_t)more_bytes > self->limit_bytes;
}

static uint8_t *make_room(struct decompressor *self, size_t size)
{
    VECTOR_RESERVE(&self->window, size);
    return self->window.items + self->window.count;
}

static void advance(struct decompressor *self, size_t consumed, size_t produced)
{
    self->input = slice_skip(self->input, consumed);
    self->window.count += produced;
    self->produced_bytes += (int64_t)produced;
}

static bool input_starts_with(const struct decompressor *self, const char *magic, size_t size)
{
    return self->input.size >= size && memcmp(self->input.data, magic, size) == 0;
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
    state->next_out = make_room(self, STEP_BYTES);
    state->avail_out = STEP_BYTES;
    if (isal_inflate(state) != ISAL_DECOMP_OK) {
        advance(self, 0, STEP_BYTES - state->avail_out);
        fail(self, "the gzip stream is damaged");
        return;
    }
    advance(self, self->input.size - state->avail_in, STEP_BYTES - state->avail_out);
    if (state->block_state != ISAL_BLOCK_FINISH) {
        if (state->avail_out > 0)
            fail(self, "the gzip stream is cut short");
    } else if (self->input.size > 0) {
        gzip_begin(self); /* another member */
    } else {
        self->status = DECOMPRESS_END;
    }
}

/* Java clients wrap snappy blocks in the framing of the xerial library; others send one bare. */
static void snappy_begin(struct decompressor *self)
{
    self->xerial = input_starts_with(self, "\x82SNAPPY\0", 8);
    if (!self->xerial)
        return;
    if (self->input.size < XERIAL_HEADER_BYTES)
        fail(self, "the snappy stream is cut short");
    else
        advance(self, XERIAL_HEADER_BYTES, 0);
}

static bool snappy_take_block(struct decompressor *self, struct slice *block)
{
    size_t size = self->input.size;

    if (self->xerial) {
        if (size < sizeof(int32_t))
            return false;
        size = (uint32_t)load_i32(self->input.data);
        advance(self, sizeof(int32_t), 0);
        if (size > self->input.size)
            return false;
    }
    *block = slice_of(self->input.data, size);
    advance(self, size, 0);
    return true;
}

static void snappy_step(struct decompressor *self)
{
    struct slice block;
    size_t size;

    if (!snappy_take_block(self, &block)) {
        fail(self, "the snappy stream is cut short");
    } else if (snappy_uncompressed_length((const char *)block.data, block.size, &size) !=
                   SNAPPY_OK ||
               size > block.size * SNAPPY_BEST_RATIO) {
        fail(self, "a snappy block has an impossible length");
    } else if (exceeds_limit(self, size)) {
        fail_too_large(self);
    } else {
        char *out = (char *)make_room(self, size);

        advance(self, 0, size);
        if (snappy_uncompress((const char *)block.data, block.size, out, &size) != SNAPPY_OK)
            fail(self, "the snappy stream is damaged");
        else if (self->input.size == 0)
            self->status = DECOMPRESS_END;
    }
}

/* Java consumers read one frame of independent blocks, which is less than the library takes. */
static void lz4_begin(struct decompressor *self)
{
    if (self->lz4 == NULL)
        CHECK(!LZ4F_isError(LZ4F_createDecompressionContext(&self->lz4, LZ4F_VERSION)));
    if (self->input.size <= 4 || !input_starts_with(self, "\x04\x22\x4d\x18", 4))
        fail(self, "the records are not an lz4 frame");
    else if (!(self->input.data[4] & LZ4_INDEPENDENT_BLOCKS))
        fail(self, "the lz4 frame has linked blocks");
    else if (self->input.data[4] & LZ4_NEEDS_DICTIONARY)
        fail(self, "the lz4 frame needs a dictionary");
}

static void lz4_step(struct decompressor *self)
{
    size_t consumed = self->input.size;
    size_t produced = STEP_BYTES;
    size_t expected = LZ4F_decompress(self->lz4, make_room(self, STEP_BYTES), &produced,
                                      self->input.data, &consumed, NULL);

    if (LZ4F_isError(expected)) {
        fail(self, "the lz4 frame is damaged");
        return;
    }
    advance(self, consumed, produced);
    if (expected == 0 && self->input.size == 0)
        self->status = DECOMPRESS_END;
    else if (expected == 0)
        fail(self, "bytes follow the lz4 frame");
    else if (self->input.size == 0 && produced < STEP_BYTES)
        fail(self, "the lz4 frame is cut short");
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
    ZSTD_outBuffer out = {make_room(self, STEP_BYTES), STEP_BYTES, 0};
    size_t expected = ZSTD_decompressStream(self->zstd, &out, &in);

    advance(self, in.pos, out.pos);
    if (ZSTD_getErrorCode(expected) == ZSTD_error_frameParameter_windowTooLarge)
        fail(self, "the zstd frame needs a window of more than 128 MiB");
    else if (ZSTD_isError(expected))
        fail(self, "the zstd frame is damaged");
    else if (self->input.size == 0 && expected == 0)
        self->status = DECOMPRESS_END;
    else if (self->input.size == 0 && out.pos < STEP_BYTES)
        fail(self, "the zstd frame is cut short");
}

/* Each step consumes input, adds to the window or changes the status. */
static const struct {
    void (*begin)(struct decompressor *self);
    void (*step)(struct decompressor *self);
} codecs[CODEC_COUNT] = {
    [CODEC_GZIP] = {gzip_begin, gzip_step},
    [CODEC_SNAPPY] = {snappy_begin, snappy_step},
    [CODEC_LZ4] = {lz4_begin, lz4_step},
    [CODEC_ZSTD] = {zstd_begin, zstd_step},
};

struct decompressor *decompressor_create(void)
{
    return NEW(struct decompressor);
}

void decompressor_destroy(struct decompressor *self)
{
    if (self == NULL)
        return;
    VECTOR_FREE(&self->window);
    free(self->gzip);
    LZ4F_freeDecompressionContext(self->lz4);
    ZSTD_freeDCtx(self->zstd);
    free(self);
}

void decompress_begin(struct decompressor *self, enum batch_codec codec, struct slice input,
                      int64_t limit_bytes)
{
    CHECK(codec > CODEC_NONE && codec < CODEC_COUNT);
    self->codec = codec;
    self->status = DECOMPRESS_MORE;
    self->input = input;
    self->produced_bytes = 0;
    self->limit_bytes = limit_bytes;
    codecs[codec].begin(self);
}

enum decompress_status decompress_fill(struct decompressor *self, struct slice *unread,
                                       size_t wanted)
{
    if (self->status != DECOMPRESS_MORE)
        return self->status;
    VECTOR_DROP_FIRST(&self->window, self->window.count - unread->size);
    while (self->status == DECOMPRESS_MORE && self->window.count < wanted) {
        codecs[self->codec].step(self);
        if (exceeds_limit(self, 0))
            fail_too_large(self);
    }
    *unread = packed(&self->window);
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
    if (self->codec == CODEC_ZSTD && self->produced_bytes > KEPT_BYTES) {
        ZSTD_freeDCtx(self->zstd);
        self->zstd = NULL;
    }
    /* LZ4F_resetDecompressionContext in 1.9.4 would carry this frame's size over to the next. */
    if (self->codec == CODEC_LZ4 && self->status != DECOMPRESS_END) {
        LZ4F_freeDecompressionContext(self->lz4);
        self->lz4 = NULL;
    }
    return self->produced_bytes;
}
