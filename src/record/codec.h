/*
 * What the decoders of the codecs share: the state of one stream, and how they add to its window.
 * A decompressor belongs to one thread.
 */
#pragma once

#include "decompress.h"
#include "millrace/base/packing.h"

/* Most batches take one step, and a step's output is still in the L2 cache when it is read. */
enum { STEP_BYTES = 256 * KIB };

struct codec {
    void (*begin)(struct decompressor *self);
    /* Consumes input, adds to the window or changes the status. */
    void (*step)(struct decompressor *self);
};

struct decompressor {
    bool takes_turns;
    bool has_turn;
    const struct codec *codec;
    enum decompress_status status;
    const char *problem;
    struct slice input;
    byte_vector window;
    /* How much of the window's end the decoder may still copy from, whether it was read or not. */
    size_t history_bytes;
    int64_t produced_bytes;
    int64_t limit_bytes;
    struct decompress_observer *observer; /* may be NULL */

    /* The state of each decoder. All are allocated at first use. */
    struct inflate_state *gzip;
    bool xerial;
    struct LZ4F_dctx_s *lz4;
    struct ZSTD_DCtx_s *zstd;
    struct strict_gzip *strict_gzip;
    struct strict_lz4 *strict_lz4;
    struct strict_zstd *strict_zstd;
};

extern const struct codec strict_gzip_codec, strict_lz4_codec, strict_zstd_codec;

/* Ends the stream as damaged. Returns false, for a caller that reports the same. */
static inline bool codec_fail(struct decompressor *self, const char *problem)
{
    self->status = DECOMPRESS_DAMAGED;
    self->problem = problem;
    return false;
}

/* Returns the end of the window, with `size` bytes free after it. The window may move. */
static inline uint8_t *codec_make_room(struct decompressor *self, size_t size)
{
    VECTOR_RESERVE(&self->window, size);
    return self->window.items + self->window.count;
}

static inline void codec_advance(struct decompressor *self, size_t consumed, size_t produced)
{
    self->input = slice_skip(self->input, consumed);
    self->window.count += produced;
    self->produced_bytes += (int64_t)produced;
}

static inline bool codec_input_starts_with(const struct decompressor *self, const char *magic,
                                           size_t size)
{
    return self->input.size >= size && memcmp(self->input.data, magic, size) == 0;
}

/* Reads up to 8 bytes as a little-endian number, which is the byte order of every codec. */
static inline uint64_t load_little_endian(const uint8_t *from, size_t size)
{
    uint64_t value = 0;

    memcpy(&value, from, size);
    return le64toh(value);
}

static inline uint64_t unpack_little_endian(struct unpacker *in, size_t size)
{
    struct slice bytes = unpack_bytes(in, size);

    return in->failed || size == 0 ? 0 : load_little_endian(bytes.data, size);
}

static inline uint64_t low_bits(uint64_t value, unsigned count)
{
    return value & ((UINT64_C(1) << count) - 1);
}

/* Reads bits from the lowest of each byte up. Past the end it reads zeroes. */
struct bit_reader {
    struct slice bytes;
    size_t position; /* in bits */
};

/* Returns at least the next 57 bits, and leaves them unread. */
static inline uint64_t bits_peek(const struct bit_reader *in)
{
    size_t at = in->position / 8;

    if (at + sizeof(uint64_t) <= in->bytes.size)
        return load_little_endian(in->bytes.data + at, sizeof(uint64_t)) >> (in->position % 8);
    if (at >= in->bytes.size)
        return 0;
    return load_little_endian(in->bytes.data + at, in->bytes.size - at) >> (in->position % 8);
}

static inline unsigned bits_take(struct bit_reader *in, unsigned count)
{
    unsigned value = (unsigned)low_bits(bits_peek(in), count);

    in->position += count;
    return value;
}

static inline bool bits_overran(const struct bit_reader *in)
{
    return in->position > in->bytes.size * 8;
}
