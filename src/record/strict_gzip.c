/*
 * Decodes a producer's gzip stream, on the thread that owns the decompressor.
 *
 * Java and librdkafka both inflate with zlib. ISA-L is much faster, but it takes Huffman codes that
 * leave some bit patterns unused, which zlib refuses. So the header of each deflate block is
 * checked here before ISA-L decodes the block. Only decoding finds where a block ends, and ISA-L
 * stops only after the last one, so each block is presented to it as the last of its own stream.
 */
#include "codec.h"

#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

/* RFC 1952 and RFC 1951 define these. */
enum {
    AT_FLAGS = 3,
    RESERVED_FLAGS = 0xe0,
    DYNAMIC_BLOCK = 2,
    LONGEST_CODE_BITS = 15,
    LENGTH_CODE_SYMBOLS = 19,
    LONGEST_LENGTH_CODE_BITS = 7,
    REPEAT_PREVIOUS = 16,
    REPEAT_FEW_ZEROES = 17,
    /* The most that a header can state. ISA-L refuses more than 286 and 30, as zlib does. */
    MOST_LENGTHS = 288 + 32,
};

struct strict_gzip {
    struct inflate_state inflater;
    bool in_block;
    bool in_last_block;
    unsigned used_bits; /* of the input's first byte, between blocks */
    uint32_t checksum;
};

static const char cut_short[] = "the gzip stream is cut short";
static const char damaged[] = "the gzip stream is damaged";
static const char bad_code[] = "the gzip stream has an incomplete or oversubscribed Huffman code";

/*
 * A code is complete if every bit pattern starts with exactly one of its words. With `may_be_tiny`,
 * zlib also takes a code with no words, or with a single word of one bit.
 */
static bool is_complete(const uint8_t *lengths, size_t count, bool may_be_tiny)
{
    const uint32_t all_patterns = 1 << LONGEST_CODE_BITS;
    uint32_t patterns = 0, total_bits = 0;

    for (size_t i = 0; i < count; i++) {
        patterns += (all_patterns >> lengths[i]) & (all_patterns - 1);
        total_bits += lengths[i];
    }
    return patterns == all_patterns || (may_be_tiny && total_bits <= 1);
}

struct code_word {
    uint8_t symbol;
    uint8_t bits;
};

/* Fills a table that maps the next 7 bits of input to a word of this complete code. */
static void index_length_code(const uint8_t *lengths, struct code_word *table)
{
    unsigned word = 0; /* with its first bit lowest, as it comes from the input */

    for (unsigned bits = 1; bits <= LONGEST_LENGTH_CODE_BITS; bits++) {
        for (unsigned symbol = 0; symbol < LENGTH_CODE_SYMBOLS; symbol++) {
            if (lengths[symbol] != bits)
                continue;
            for (unsigned i = word; i < 1 << LONGEST_LENGTH_CODE_BITS; i += 1 << bits)
                table[i] = (struct code_word){.symbol = (uint8_t)symbol, .bits = (uint8_t)bits};

            /* The next word is one more, with the carry running from the high bit down. */
            unsigned carry = 1 << (bits - 1);

            for (; word & carry; carry >>= 1)
                word ^= carry;
            word |= carry;
        }
    }
}

/* Reads the three codes that a dynamic block defines. Returns the problem, or NULL. */
static const char *check_codes(struct bit_reader *in)
{
    static const uint8_t order[LENGTH_CODE_SYMBOLS] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                                       11, 4,  12, 3, 13, 2, 14, 1, 15};
    size_t literal_count = bits_take(in, 5) + 257;
    size_t count = literal_count + bits_take(in, 5) + 1;
    size_t stated = bits_take(in, 4) + 4;
    uint8_t length_code[LENGTH_CODE_SYMBOLS] = {0}, lengths[MOST_LENGTHS] = {0};
    struct code_word table[1 << LONGEST_LENGTH_CODE_BITS] = {0};

    for (size_t i = 0; i < stated; i++)
        length_code[order[i]] = (uint8_t)bits_take(in, 3);
    if (!is_complete(length_code, LENGTH_CODE_SYMBOLS, false))
        return bad_code;
    index_length_code(length_code, table);
    for (size_t known = 0; known < count;) {
        struct code_word word = table[low_bits(bits_peek(in), LONGEST_LENGTH_CODE_BITS)];

        in->position += word.bits;
        if (word.symbol < REPEAT_PREVIOUS) {
            lengths[known++] = word.symbol;
            continue;
        }

        size_t repeats;

        if (word.symbol == REPEAT_PREVIOUS)
            repeats = bits_take(in, 2) + 3;
        else
            repeats =
                word.symbol == REPEAT_FEW_ZEROES ? bits_take(in, 3) + 3 : bits_take(in, 7) + 11;
        if (repeats > count - known || (word.symbol == REPEAT_PREVIOUS && known == 0))
            return "the gzip stream repeats a code length that it does not have";
        if (word.symbol == REPEAT_PREVIOUS)
            memset(lengths + known, lengths[known - 1], repeats);
        known += repeats;
    }
    if (!is_complete(lengths, literal_count, true) ||
        !is_complete(lengths + literal_count, count - literal_count, true))
        return bad_code;
    return NULL;
}

/* Readies ISA-L for another stream, whose matches may reach into the output so far. */
static void restart_inflater(struct decompressor *self)
{
    struct inflate_state *inflater = &self->strict_gzip->inflater;
    size_t history = MIN((size_t)self->produced_bytes, self->history_bytes);

    /*
     * If ISA-L's own buffer holds just the history, as it does after an empty block, copying it in
     * again would only let a batch of such blocks cost 32 KiB of copying for every ten bits.
     */
    if (inflater->dict_length + inflater->total_out == history &&
        (size_t)inflater->tmp_out_valid == history) {
        inflater->block_state = ISAL_BLOCK_NEW_HDR;
        return;
    }
    CHECK(history <= self->window.count);
    isal_inflate_init(inflater);
    CHECK(isal_inflate_set_dict(inflater, codec_make_room(self, 0) - history, (uint32_t)history) ==
          COMP_OK);
}

static bool begin_block(struct decompressor *self)
{
    struct strict_gzip *gzip = self->strict_gzip;
    struct inflate_state *inflater = &gzip->inflater;
    struct bit_reader in = {.bytes = self->input, .position = gzip->used_bits};

    gzip->in_last_block = bits_take(&in, 1);

    const char *problem = bits_take(&in, 2) == DYNAMIC_BLOCK ? check_codes(&in) : NULL;

    if (bits_overran(&in))
        return codec_fail(self, cut_short);
    if (problem != NULL)
        return codec_fail(self, problem);
    restart_inflater(self);
    /* The block's first byte goes straight into ISA-L's bit buffer, marked as the last block. */
    inflater->read_in = (self->input.data[0] >> gzip->used_bits) | 1;
    inflater->read_in_length = (int32_t)(8 - gzip->used_bits);
    codec_advance(self, 1, 0);
    gzip->in_block = true;
    return true;
}

/* Gives back the input that ISA-L took beyond the end of the block. */
static void end_block(struct decompressor *self)
{
    struct strict_gzip *gzip = self->strict_gzip;
    size_t spare_bits = (size_t)gzip->inflater.read_in_length;
    /* What is left of the last block's last byte is padding. */
    size_t spare_bytes = gzip->in_last_block ? spare_bits / 8 : (spare_bits + 7) / 8;

    self->input = slice_of(self->input.data - spare_bytes, self->input.size + spare_bytes);
    gzip->used_bits = (8 - spare_bits % 8) % 8;
    gzip->in_block = false;
}

static void check_trailer(struct decompressor *self)
{
    struct unpacker in = {.rest = self->input};
    uint64_t checksum = unpack_little_endian(&in, sizeof(uint32_t));
    uint64_t size = unpack_little_endian(&in, sizeof(uint32_t));

    if (in.failed)
        codec_fail(self, cut_short);
    else if (checksum != self->strict_gzip->checksum || size != (uint32_t)self->produced_bytes)
        codec_fail(self, "the gzip stream's checksum or size does not match its content");
    else if (in.rest.size > 0) /* librdkafka would silently drop the records of a second member. */
        codec_fail(self, "bytes follow the first gzip member");
    else
        self->status = DECOMPRESS_END;
}

static void begin(struct decompressor *self)
{
    if (self->strict_gzip == NULL)
        self->strict_gzip = NEW(struct strict_gzip);

    struct strict_gzip *gzip = self->strict_gzip;
    struct inflate_state *inflater = &gzip->inflater;
    struct isal_gzip_header header = {0};

    gzip->in_block = false;
    gzip->used_bits = 0;
    gzip->checksum = 0;
    self->history_bytes = ISAL_DEF_HIST_SIZE;
    isal_inflate_init(inflater);
    inflater->next_in = (uint8_t *)self->input.data;
    inflater->avail_in = (uint32_t)self->input.size;

    int result = isal_read_gzip_header(inflater, &header);

    if (result == ISAL_END_INPUT)
        codec_fail(self, cut_short);
    else if (result != ISAL_DECOMP_OK)
        codec_fail(self, "the gzip header is damaged");
    else if (self->input.data[AT_FLAGS] & RESERVED_FLAGS)
        codec_fail(self, "the gzip header has reserved flags set");
    else
        codec_advance(self, self->input.size - inflater->avail_in, 0);
}

static void step(struct decompressor *self)
{
    struct strict_gzip *gzip = self->strict_gzip;
    struct inflate_state *inflater = &gzip->inflater;

    if (!gzip->in_block && !begin_block(self))
        return;

    uint8_t *out = codec_make_room(self, STEP_BYTES);

    inflater->next_in = (uint8_t *)self->input.data;
    inflater->avail_in = (uint32_t)self->input.size;
    inflater->next_out = out;
    inflater->avail_out = STEP_BYTES;

    int result = isal_inflate(inflater);
    size_t produced = STEP_BYTES - inflater->avail_out;

    if (result != ISAL_DECOMP_OK) {
        codec_advance(self, 0, produced);
        codec_fail(self, result == ISAL_INVALID_LOOKBACK
                             ? "a gzip match starts before the stream does"
                             : damaged);
        return;
    }
    codec_advance(self, self->input.size - inflater->avail_in, produced);
    gzip->checksum = crc32_gzip_refl(gzip->checksum, out, produced);
    if (inflater->block_state == ISAL_BLOCK_FINISH) {
        end_block(self);
        if (gzip->in_last_block)
            check_trailer(self);
    } else if (produced < STEP_BYTES) {
        codec_fail(self, cut_short);
    }
}

const struct codec strict_gzip_codec = {.begin = begin, .step = step};
