/*
 * Decodes a producer's lz4 frame, on the thread that owns the decompressor.
 *
 * The Java client reads the frame with code of its own, which takes one frame of independent blocks
 * and mistakes an empty block for the end. Where it cannot load its native library, it also refuses
 * malformed blocks that liblz4 takes. Finding those means walking every sequence, which is most of
 * decoding, so this does the copies as well.
 */
#include "codec.h"
#include "copy.h"

#define XXH_STATIC_LINKING_ONLY /* for the size of XXH32_state_t */
#include <xxhash.h>

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum {
    MAGIC_BYTES = 4,
    VERSION_AND_RESERVED_FLAGS = 0xc2,
    VERSION_1 = 0x40,
    INDEPENDENT_BLOCKS = 0x20,
    HAS_BLOCK_CHECKSUMS = 0x10,
    HAS_SIZE = 0x08,
    HAS_CHECKSUM = 0x04,
    NEEDS_DICTIONARY = 0x01,
    /* The second byte of the descriptor is 0x40, 0x50, 0x60 or 0x70, for 64 KiB to 4 MiB. */
    BLOCK_SIZE_BITS = 0x30,
    SMALLEST_BLOCK_SIZE = 0x40,

    LONG_LENGTH = 15,
    SHORTEST_MATCH_BYTES = 4,
    /* A block with matches ends with this many literals, and no match starts this near its end. */
    LAST_LITERALS_BYTES = 5,
    LAST_MATCH_MARGIN_BYTES = 12,
    /* So after the literals before a match come at least an offset, a token and those literals. */
    AFTER_LITERALS_BYTES = 2 + 1 + LAST_LITERALS_BYTES,
};

struct strict_lz4 {
    unsigned flags;
    size_t largest_block_bytes;
    uint64_t stated_bytes; /* 0 if the frame does not say */
    XXH32_state_t checksum;
};

_Static_assert((int)COPY_LITERALS_BYTES >= (int)AFTER_LITERALS_BYTES,
               "literals that have room for the fast copy must also have room for their match");

static const char cut_short[] = "the lz4 frame is cut short";
static const char bad_end[] = "an lz4 block breaks the rules for its end";
static const char too_long[] = "an lz4 block is larger than its frame allows";

/* A length of 15 goes on in further bytes, up to one that is not 255 or the end of the block. */
static inline size_t extend_length(size_t length, const uint8_t **in, const uint8_t *end)
{
    for (uint8_t more = UINT8_MAX; more == UINT8_MAX && *in < end; length += more)
        more = *(*in)++;
    return length;
}

/* Decodes a block that is not empty into `most` bytes and slack. Returns the problem, or NULL. */
static const char *decode_sequences(struct slice block, uint8_t *start, size_t most, size_t *size)
{
    const uint8_t *in = block.data, *end = in + block.size;
    size_t done = 0, literals;

    for (;;) {
        size_t token = *in++, match = token & 0xf;
        /*
         * Long matches are too common to predict, so the first extra byte of their length takes no
         * branch. Adding 1 carries it into the count of literals, and so finds the next token soon.
         */
        size_t skipped = sizeof(uint16_t) + ((token + 1) >> 4);

        literals = token >> 4;
        if (literals == LONG_LENGTH) {
            literals = extend_length(literals, &in, end);
            skipped += literals - LONG_LENGTH;
        }
        if (UNLIKELY(done + literals + LAST_MATCH_MARGIN_BYTES > most))
            break;
        if (!UNLIKELY(literals + COPY_LITERALS_BYTES > (size_t)(end - in)))
            copy_literals(start + done, in, literals);
        else if (literals + AFTER_LITERALS_BYTES <= (size_t)(end - in))
            memcpy(start + done, in, literals);
        else
            break;
        done += literals;

        size_t offset = load_little_endian(in + literals, sizeof(uint16_t));
        size_t more = in[literals + sizeof(uint16_t)] & -(size_t)(match == LONG_LENGTH);

        in += skipped;
        match += more + SHORTEST_MATCH_BYTES;
        if (UNLIKELY(offset - 1 >= done))
            return "an lz4 match has an offset of 0, or starts before its block";
        if (UNLIKELY(more == UINT8_MAX)) {
            match = extend_length(match, &in, end);
            if (in == end)
                return bad_end;
        }
        if (UNLIKELY(done + match > most))
            return too_long;
        copy_match(start + done, offset, match);
        done += match;
    }
    if (done + literals > most)
        return too_long;
    if (literals != (size_t)(end - in) || (done > 0 && literals < LAST_LITERALS_BYTES))
        return bad_end;
    memcpy(start + done, in, literals);
    *size = done + literals;
    return NULL;
}

static const char *read_header(struct strict_lz4 *lz4, struct unpacker *in)
{
    const uint8_t *descriptor = in->rest.data;
    unsigned flags = (unsigned)unpack_little_endian(in, 1);
    unsigned block_size = (unsigned)unpack_little_endian(in, 1);

    lz4->flags = flags;
    lz4->largest_block_bytes = (size_t)64 * KIB << (2 * ((block_size & BLOCK_SIZE_BITS) >> 4));
    lz4->stated_bytes = unpack_little_endian(in, flags & HAS_SIZE ? sizeof(uint64_t) : 0);

    struct slice checksum = unpack_bytes(in, 1);

    if (in->failed)
        return cut_short;
    if (!(flags & INDEPENDENT_BLOCKS))
        return "the lz4 frame has linked blocks";
    if (flags & NEEDS_DICTIONARY)
        return "the lz4 frame needs a dictionary";
    if ((flags & VERSION_AND_RESERVED_FLAGS) != VERSION_1 ||
        (block_size & ~BLOCK_SIZE_BITS) != SMALLEST_BLOCK_SIZE ||
        checksum.data[0] !=
            (uint8_t)(XXH32(descriptor, (size_t)(checksum.data - descriptor), 0) >> 8))
        return "the lz4 frame's header is damaged";
    XXH32_reset(&lz4->checksum, 0);
    return NULL;
}

static const char *end_frame(struct decompressor *self, struct unpacker *in)
{
    const struct strict_lz4 *lz4 = self->strict_lz4;
    bool has_checksum = lz4->flags & HAS_CHECKSUM;
    uint64_t checksum = unpack_little_endian(in, has_checksum ? sizeof(uint32_t) : 0);

    if (in->failed)
        return cut_short;
    if (has_checksum && checksum != XXH32_digest(&lz4->checksum))
        return "the lz4 frame's checksum does not match its content";
    if (lz4->stated_bytes != 0 && lz4->stated_bytes != (uint64_t)self->produced_bytes)
        return "the lz4 frame's stated size does not match its content";
    if (in->rest.size > 0)
        return "bytes follow the lz4 frame";
    self->status = DECOMPRESS_END;
    return NULL;
}

static const char *decode_block(struct decompressor *self, struct unpacker *in)
{
    struct strict_lz4 *lz4 = self->strict_lz4;
    uint64_t header = unpack_little_endian(in, sizeof(uint32_t));

    if (header == 0)
        return end_frame(self, in);

    bool is_compressed = header >> 31 == 0, has_checksum = lz4->flags & HAS_BLOCK_CHECKSUMS;
    struct slice block = unpack_bytes(in, low_bits(header, 31));
    uint64_t checksum = unpack_little_endian(in, has_checksum ? sizeof(uint32_t) : 0);

    if (in->failed)
        return cut_short;
    if (block.size > lz4->largest_block_bytes)
        return too_long;
    if (has_checksum && checksum != XXH32(block.data, block.size, 0))
        return "an lz4 block's checksum does not match its bytes";

    uint8_t *out = codec_make_room(self, lz4->largest_block_bytes + COPY_SLACK_BYTES);
    size_t size = block.size;
    const char *problem = NULL;

    if (is_compressed)
        problem = decode_sequences(block, out, lz4->largest_block_bytes, &size);
    else
        memcpy(out, block.data, size);
    if (problem != NULL)
        return problem;
    if (size == 0)
        return "the lz4 frame has an empty block";
    if (lz4->flags & HAS_CHECKSUM)
        XXH32_update(&lz4->checksum, out, size);
    codec_advance(self, 0, size);
    return NULL;
}

static void begin(struct decompressor *self)
{
    if (self->strict_lz4 == NULL)
        self->strict_lz4 = NEW(struct strict_lz4);
    if (!codec_input_starts_with(self, "\x04\x22\x4d\x18", MAGIC_BYTES)) {
        codec_fail(self, "the records are not an lz4 frame");
        return;
    }

    struct unpacker in = {.rest = slice_skip(self->input, MAGIC_BYTES)};
    const char *problem = read_header(self->strict_lz4, &in);

    self->input = in.rest;
    if (problem != NULL)
        codec_fail(self, problem);
}

static void step(struct decompressor *self)
{
    struct unpacker in = {.rest = self->input};
    const char *problem = decode_block(self, &in);

    self->input = in.rest;
    if (problem != NULL)
        codec_fail(self, problem);
}

const struct codec strict_lz4_codec = {.begin = begin, .step = step};
