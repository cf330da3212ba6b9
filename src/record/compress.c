/*
 * The compressors of the codecs, which are their own libraries. A stream is compressed in pieces,
 * so that its whole content need never be in memory. Runs on the thread that owns the compressor.
 */
#include "millrace/record/compress.h"

#include "millrace/base/bytes.h"

#include <isa-l/igzip_lib.h>
#include <libdeflate.h>
#include <lz4frame.h>
#include <lz4hc.h>
#include <snappy-c.h>
#include <zstd.h>

enum {
    /* More than this, held back or in zstd's tables, is not kept for the next batch. */
    KEPT_BYTES = 2 * MIB,
    /* Kafka's default is zlib's level 6. This level of libdeflate comes within 3% of its size. */
    GZIP_DEFAULT_LEVEL = 5,
    GZIP_FAST_LEVEL_MAX = 6,
    /* Kafka uses lz4's fast compressor at its default level, and the thorough one at all others. */
    LZ4_FAST_LEVEL = 9,
    XERIAL_BLOCK_BYTES = 64 * KIB,
    /* The window of zstd's default level. It also keeps the highest levels' tables to 32 MiB. */
    ZSTD_WINDOW_BITS = 21,
};

struct streaming_gzip {
    struct isal_zstream stream;
    uint8_t tables[ISAL_DEF_LVL2_DEFAULT];
};

struct compressor {
    struct compression compression;
    byte_vector *out;
    byte_vector held;
    bool is_first_piece;

    /* The state of each library. All are allocated at first use. */
    struct streaming_gzip *streaming_gzip;
    struct libdeflate_compressor *gzip;
    int gzip_level;
    LZ4F_cctx *lz4;
    ZSTD_CCtx *zstd;
};

/* Returns the end of the output, with `size` bytes free after it. */
static uint8_t *make_room(struct compressor *self, size_t size)
{
    VECTOR_RESERVE(self->out, size);
    return self->out->items + self->out->count;
}

static void copy_piece(struct compressor *self, struct slice bytes, bool is_last)
{
    (void)is_last;
    pack_bytes(self->out, bytes);
}

/* libdeflate has zlib's levels, and their sizes in less time, but it takes only whole streams. */
static void gzip_whole(struct compressor *self, struct slice bytes)
{
    int level = self->compression.level < 0 ? GZIP_DEFAULT_LEVEL : self->compression.level;

    if (self->gzip_level != level) {
        libdeflate_free_compressor(self->gzip);
        self->gzip = libdeflate_alloc_compressor(level);
        self->gzip_level = level;
        CHECK(self->gzip != NULL);
    }

    size_t room = libdeflate_gzip_compress_bound(self->gzip, bytes.size);
    size_t size =
        libdeflate_gzip_compress(self->gzip, bytes.data, bytes.size, make_room(self, room), room);

    CHECK(size > 0);
    self->out->count += size;
}

static void gzip_piece(struct compressor *self, struct slice bytes, bool is_last)
{
    if (self->is_first_piece && is_last && self->compression.level != 0) {
        gzip_whole(self, bytes);
        return;
    }
    if (self->streaming_gzip == NULL)
        self->streaming_gzip = NEW(struct streaming_gzip);

    struct isal_zstream *stream = &self->streaming_gzip->stream;
    size_t room = bytes.size / 4 + KIB;

    if (self->is_first_piece) {
        isal_deflate_init(stream);
        stream->gzip_flag = IGZIP_GZIP;
        stream->level = 2;
        stream->level_buf = self->streaming_gzip->tables;
        stream->level_buf_size = sizeof(self->streaming_gzip->tables);
    }
    stream->next_in = (uint8_t *)bytes.data;
    stream->avail_in = (uint32_t)bytes.size;
    stream->end_of_stream = is_last;
    do {
        stream->next_out = make_room(self, room);
        stream->avail_out = (uint32_t)room;
        CHECK(isal_deflate(stream) == COMP_OK);
        self->out->count += room - stream->avail_out;
    } while (is_last ? stream->internal_state.state != ZSTATE_END : stream->avail_in > 0);
}

static size_t snappy_block(struct compressor *self, struct slice bytes)
{
    size_t size = snappy_max_compressed_length(bytes.size);
    char *out = (char *)make_room(self, size);

    CHECK(snappy_compress((const char *)bytes.data, bytes.size, out, &size) == SNAPPY_OK);
    self->out->count += size;
    return size;
}

/* One piece is a bare block, as librdkafka sends. More need the xerial framing, as Java sends. */
static void snappy_piece(struct compressor *self, struct slice bytes, bool is_last)
{
    static const char xerial_header[] = "\x82SNAPPY\0\0\0\0\1\0\0\0\1";

    if (self->is_first_piece && is_last) {
        snappy_block(self, bytes);
        return;
    }
    if (self->is_first_piece)
        pack_bytes(self->out, slice_of(xerial_header, sizeof(xerial_header) - 1));
    while (bytes.size > 0) {
        struct slice block = slice_of(bytes.data, MIN(bytes.size, (size_t)XERIAL_BLOCK_BYTES));
        size_t size_at = self->out->count;

        pack_i32(self->out, 0);

        size_t size = snappy_block(self, block);

        store_i32(self->out->items + size_at, (int32_t)size);
        bytes = slice_skip(bytes, block.size);
    }
}

static bool is_fast_lz4(int level)
{
    return level == 0 || level == LZ4_FAST_LEVEL;
}

static void count_lz4_output(struct compressor *self, size_t result)
{
    CHECK(!LZ4F_isError(result));
    self->out->count += result;
}

static void lz4_piece(struct compressor *self, struct slice bytes, bool is_last)
{
    int level = self->compression.level;
    LZ4F_preferences_t preferences = {
        .frameInfo.blockMode = LZ4F_blockIndependent,
        .compressionLevel = is_fast_lz4(level) ? 0 : MAX(level, LZ4HC_CLEVEL_MIN),
        .autoFlush = true,
    };
    size_t room = LZ4F_HEADER_SIZE_MAX + LZ4F_compressBound(bytes.size, &preferences);

    if (self->lz4 == NULL)
        CHECK(!LZ4F_isError(LZ4F_createCompressionContext(&self->lz4, LZ4F_VERSION)));
    if (self->is_first_piece)
        count_lz4_output(self,
                         LZ4F_compressBegin(self->lz4, make_room(self, room), room, &preferences));
    if (bytes.size > 0)
        count_lz4_output(self, LZ4F_compressUpdate(self->lz4, make_room(self, room), room,
                                                   bytes.data, bytes.size, NULL));
    room = LZ4F_compressBound(0, &preferences);
    if (is_last)
        count_lz4_output(self, LZ4F_compressEnd(self->lz4, make_room(self, room), room, NULL));
}

static void zstd_set(struct compressor *self, ZSTD_cParameter parameter, int value)
{
    CHECK(!ZSTD_isError(ZSTD_CCtx_setParameter(self->zstd, parameter, value)));
}

static void zstd_piece(struct compressor *self, struct slice bytes, bool is_last)
{
    ZSTD_inBuffer in = {.src = bytes.data, .size = bytes.size};
    size_t room = ZSTD_compressBound(bytes.size), unflushed;

    if (self->zstd == NULL)
        self->zstd = ZSTD_createCCtx();
    CHECK(self->zstd != NULL);
    if (self->is_first_piece) {
        ZSTD_CCtx_reset(self->zstd, ZSTD_reset_session_only);
        zstd_set(self, ZSTD_c_compressionLevel, self->compression.level);
        zstd_set(self, ZSTD_c_windowLog, ZSTD_WINDOW_BITS);
    }
    /* This call reads the bytes where they are, while the streaming one would copy them first. */
    if (self->is_first_piece && is_last) {
        size_t size =
            ZSTD_compress2(self->zstd, make_room(self, room), room, bytes.data, bytes.size);

        CHECK(!ZSTD_isError(size));
        self->out->count += size;
        return;
    }
    room = ZSTD_CStreamOutSize();
    do {
        ZSTD_outBuffer out = {.dst = make_room(self, room), .size = room};

        unflushed =
            ZSTD_compressStream2(self->zstd, &out, &in, is_last ? ZSTD_e_end : ZSTD_e_continue);
        CHECK(!ZSTD_isError(unflushed));
        self->out->count += out.pos;
    } while (is_last ? unflushed > 0 : in.pos < in.size);
}

static void compress_piece(struct compressor *self, struct slice bytes, bool is_last)
{
    static void (*const codecs[CODEC_COUNT])(struct compressor *, struct slice, bool) = {
        [CODEC_NONE] = copy_piece, [CODEC_GZIP] = gzip_piece, [CODEC_SNAPPY] = snappy_piece,
        [CODEC_LZ4] = lz4_piece,   [CODEC_ZSTD] = zstd_piece,
    };

    CHECK(bytes.size <= INT32_MAX);
    codecs[self->compression.codec](self, bytes, is_last);
    self->is_first_piece = false;
}

struct compressor *compressor_create(void)
{
    return NEW(struct compressor);
}

void compressor_destroy(struct compressor *self)
{
    if (self == NULL)
        return;
    VECTOR_FREE(&self->held);
    free(self->streaming_gzip);
    libdeflate_free_compressor(self->gzip);
    LZ4F_freeCompressionContext(self->lz4);
    ZSTD_freeCCtx(self->zstd);
    free(self);
}

void compress_begin(struct compressor *self, struct compression compression, byte_vector *out)
{
    CHECK(compression.codec < CODEC_COUNT);
    self->compression = compression;
    self->out = out;
    self->held.count = 0;
    self->is_first_piece = true;
}

void compress_write(struct compressor *self, struct slice bytes)
{
    if (self->held.count > 0 && self->held.count + bytes.size > COMPRESS_PIECE_BYTES) {
        compress_piece(self, packed(&self->held), false);
        self->held.count = 0;
    }
    if (bytes.size >= COMPRESS_PIECE_BYTES || self->compression.codec == CODEC_NONE)
        compress_piece(self, bytes, false);
    else
        pack_bytes(&self->held, bytes);
}

void compress_finish(struct compressor *self, struct slice bytes)
{
    if (self->held.count > 0) {
        compress_write(self, bytes);
        bytes = packed(&self->held);
    }
    compress_piece(self, bytes, true);
}

void compress_end(struct compressor *self)
{
    if (self->held.capacity > KEPT_BYTES)
        VECTOR_FREE(&self->held);
    if (ZSTD_sizeof_CCtx(self->zstd) > KEPT_BYTES) {
        ZSTD_freeCCtx(self->zstd);
        self->zstd = NULL;
    }
}

/* These are for text, and err on the slow side. They only decide which thread does the work. */
int64_t compression_effort(struct compression compression)
{
    int level = compression.level;

    switch (compression.codec) {
    case CODEC_GZIP:
        return level > GZIP_FAST_LEVEL_MAX ? 64 : 16;
    case CODEC_SNAPPY:
        return 2;
    case CODEC_LZ4:
        if (is_fast_lz4(level))
            return 2;
        return level < LZ4HC_CLEVEL_OPT_MIN ? 32 : 256;
    case CODEC_ZSTD:
        if (level <= ZSTD_CLEVEL_DEFAULT)
            return 4;
        return level < 10 ? 32 : 512;
    default:
        return 0;
    }
}
