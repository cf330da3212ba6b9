/* Decodes the literals and sequences of a zstd block, on the thread that owns the decompressor. */
#include "zstd_block.h"

#include "codec.h"

/* The hot loops are inlined into each of the builds of the decoder at the end of this file. */
#define HOT_INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum literals_type { LITERALS_RAW, LITERALS_RLE, LITERALS_HUFFMAN, LITERALS_SAME_TREE };

enum {
    STREAMS = 4,
    FEWEST_LITERALS_IN_STREAMS = 6,
    WORDS_PER_PEEK = BACKWARD_PEEK_BITS / HUFFMAN_MOST_BITS,
    /* The three states of a sequence take at most 9, 9 and 8 bits to advance. */
    MOST_STATE_BITS = 26,
    RESERVED_MODE_BITS = 0x03,
};

static const char bad_literals[] = "a zstd block's literals section is malformed";
static const char bad_sequences[] = "a zstd block's sequences section is malformed";
static const char inexact_literals[] = "a zstd block's literals do not end where their bits do";
static const char inexact_sequences[] = "a zstd block's sequences do not end where their bits do";
static const char too_long[] = "a zstd block decodes to more than its frame allows";

HOT_INLINE void decode_word(const struct huffman_table *table, struct backward_bits *bits,
                            uint64_t *peeked, uint8_t *out)
{
    const struct huffman_word *word = &table->words[*peeked >> (64 - HUFFMAN_MOST_BITS)];
    unsigned length = word->bits;

    *out = word->symbol;
    *peeked <<= length;
    bits->left -= length;
}

/* True if the stream has exactly `count` more words. */
HOT_INLINE bool finish_stream(const struct huffman_table *table, struct backward_bits bits,
                              uint8_t *out, size_t count)
{
    for (size_t done = 0; done < count;) {
        if (bits.left < 0)
            return false;

        uint64_t peeked = backward_bits_peek(bits);

        for (size_t stop = MIN(done + WORDS_PER_PEEK, count); done < stop; done++)
            decode_word(table, &bits, &peeked, out + done);
    }
    return bits.left == 0;
}

/* Each stream holds a quarter of the literals. Decoding them side by side keeps the CPU busy. */
HOT_INLINE const char *decode_four_streams(const struct huffman_table *table, struct unpacker in,
                                           uint8_t *out, size_t count)
{
    struct backward_bits bits[STREAMS];
    size_t sizes[STREAMS - 1], quarter = (count + STREAMS - 1) / STREAMS, done = 0;

    for (size_t i = 0; i < STREAMS - 1; i++)
        sizes[i] = unpack_little_endian(&in, sizeof(uint16_t));
    for (size_t i = 0; i < STREAMS; i++) {
        struct slice bytes = unpack_bytes(&in, i < STREAMS - 1 ? sizes[i] : in.rest.size);

        if (in.failed || !backward_bits_open(&bits[i], bytes))
            return bad_literals;
    }
    if (count < FEWEST_LITERALS_IN_STREAMS)
        return bad_literals;

    size_t last_count = count - (STREAMS - 1) * quarter;

    for (; done + WORDS_PER_PEEK <= last_count; done += WORDS_PER_PEEK) {
        if (UNLIKELY((bits[0].left | bits[1].left | bits[2].left | bits[3].left) < 0))
            return inexact_literals;
#pragma GCC unroll 4
        for (size_t i = 0; i < STREAMS; i++) {
            struct backward_bits stream = bits[i];
            uint64_t peeked = backward_bits_peek(stream);

#pragma GCC unroll 5
            for (size_t word = 0; word < WORDS_PER_PEEK; word++)
                decode_word(table, &stream, &peeked, out + i * quarter + done + word);
            bits[i].left = stream.left;
        }
    }
    for (size_t i = 0; i < STREAMS; i++) {
        size_t own_count = i < STREAMS - 1 ? quarter : last_count;

        if (!finish_stream(table, bits[i], out + i * quarter + done, own_count - done))
            return inexact_literals;
    }
    return NULL;
}

/* Takes the literals section off `in`, and decodes `*count` bytes into `blocks->literals`. */
HOT_INLINE const char *decode_literals(struct zstd_blocks *blocks, struct unpacker *in, size_t most,
                                       size_t *count)
{
    uint64_t header = unpack_little_endian(in, 1);
    enum literals_type type = header & 3;
    size_t format = (header >> 2) & 3;

    if (type == LITERALS_RAW || type == LITERALS_RLE) {
        header |= unpack_little_endian(in, (const size_t[]){0, 1, 0, 2}[format]) << 8;
        *count = header >> (format % 2 == 0 ? 3 : 4);

        struct slice bytes = unpack_bytes(in, type == LITERALS_RAW ? *count : 1);

        if (in->failed)
            return bad_literals;
        if (*count > most)
            return too_long;
        if (type == LITERALS_RAW)
            memcpy(blocks->literals, bytes.data, *count);
        else
            memset(blocks->literals, bytes.data[0], *count);
        return NULL;
    }

    /* The count and the compressed size follow the first four bits, each of the same width. */
    unsigned width = (const unsigned[]){10, 10, 14, 18}[format];

    header |= unpack_little_endian(in, (4 + 2 * width) / 8 - 1) << 8;
    *count = low_bits(header >> 4, width);

    struct unpacker streams = {.rest = unpack_bytes(in, header >> (4 + width))};
    struct backward_bits bits;

    if (in->failed || *count == 0)
        return bad_literals;
    if (*count > most)
        return too_long;
    if (type == LITERALS_HUFFMAN ? !huffman_table_read(&blocks->huffman, &streams)
                                 : !blocks->huffman.defined)
        return "a zstd block's Huffman tree is invalid or missing";
    if (format != 0)
        return decode_four_streams(&blocks->huffman, streams, blocks->literals, *count);
    if (!backward_bits_open(&bits, streams.rest))
        return bad_literals;
    return finish_stream(&blocks->huffman, bits, blocks->literals, *count) ? NULL
                                                                           : inexact_literals;
}

/* Takes the number of sequences off `in`, and their tables if there are any sequences. */
static const char *read_sequences_header(struct zstd_blocks *blocks, struct unpacker *in,
                                         size_t *count)
{
    size_t first = unpack_little_endian(in, 1);

    *count = first;
    if (first == 0)
        return in->failed || in->rest.size > 0 ? bad_sequences : NULL;
    if (first == 0xff)
        *count = unpack_little_endian(in, 2) + 0x7f00;
    else if (first >= 0x80)
        *count = ((first - 0x80) << 8) + unpack_little_endian(in, 1);

    unsigned modes = (unsigned)unpack_little_endian(in, 1);

    /* Releases of libzstd disagree on what follows a count of 0 that is written in two bytes. */
    if (in->failed || *count == 0)
        return bad_sequences;
    if (modes & RESERVED_MODE_BITS)
        return "a zstd block has reserved bits set";
    for (enum sequence_field field = 0; field < SEQUENCE_FIELDS; field++) {
        if (!fse_table_read(&blocks->tables[field], field, (modes >> (6 - 2 * field)) & 3, in))
            return "a zstd block's FSE table is invalid or missing";
    }
    return NULL;
}

/* The 8 bytes that end at a backward stream's position, of which the low `count` bits are unread.
 */
struct loaded_bits {
    uint64_t word;
    uint64_t count;
};

/* Moves the bytes that were read from `*at`, the loaded word's address, and loads afresh. */
HOT_INLINE void reload(struct loaded_bits *loaded, const uint8_t **at)
{
    *at += (ptrdiff_t)(loaded->count >> 3) - 7;
    loaded->count |= BACKWARD_PEEK_BITS;
    loaded->word = load_little_endian(*at, sizeof(uint64_t));
}

HOT_INLINE size_t take(struct loaded_bits *loaded, unsigned count)
{
    loaded->count -= count;
    return low_bits(loaded->word >> loaded->count, count);
}

/*
 * Values 1 to 3 pick a recent offset. A damaged block may make that 0, which the caller refuses.
 * The processor cannot predict which kind a value is, so the five candidates are indexed instead.
 */
HOT_INLINE size_t resolve_offset(uint32_t *recent, size_t value, size_t literals)
{
    /* The chosen offset moves to the front. These say where the other two then come from. */
    static const uint8_t second[OFFSET_CHOICES] = {1, 0, 0, 0, 0};
    static const uint8_t third[OFFSET_CHOICES] = {2, 2, 1, 1, 1};
    size_t choice = MIN(value - (literals != 0) + (value > 3), (size_t)OFFSET_CHOICES - 1);

    recent[3] = recent[0] - 1;
    recent[4] = (uint32_t)value - 3;

    uint32_t offset = recent[choice];

    recent[2] = recent[third[choice]];
    recent[1] = recent[second[choice]];
    recent[0] = offset;
    return offset;
}

/* Runs `count` sequences, which is at least one, and leaves in `literals` those that remain. */
HOT_INLINE const char *run_sequences(struct zstd_blocks *blocks, struct slice stream, size_t count,
                                     struct slice *literals, struct zstd_output *output)
{
    const struct fse_table *tables = blocks->tables;
    const struct fse_state *states[SEQUENCE_FIELDS];
    struct backward_bits bits;

    if (!backward_bits_open(&bits, stream))
        return bad_sequences;
#pragma GCC unroll 3
    for (enum sequence_field field = 0; field < SEQUENCE_FIELDS; field++)
        states[field] = &tables[field].states[backward_bits_take(&bits, tables[field].bits)];
    if (bits.left < 0)
        return inexact_sequences;

    /* The position in the stream is always 8 * (at - bits.start) + loaded.count. */
    const uint8_t *at = bits.start + (bits.left >> 3);
    struct loaded_bits loaded = {.count = bits.left & 7};
    const uint8_t *literal = literals->data, *literals_end = literal + literals->size;
    struct zstd_output out = *output;

    for (;;) {
        reload(&loaded, &at);

        size_t value = states[OFFSET]->base + take(&loaded, states[OFFSET]->extra_bits);
        size_t match = states[MATCH_LENGTH]->base + take(&loaded, states[MATCH_LENGTH]->extra_bits);

        if (UNLIKELY(loaded.count <
                     states[LITERALS_LENGTH]->extra_bits + (size_t)MOST_STATE_BITS)) {
            if (at + (loaded.count >> 3) < bits.start)
                return inexact_sequences;
            reload(&loaded, &at);
        }

        size_t length =
            states[LITERALS_LENGTH]->base + take(&loaded, states[LITERALS_LENGTH]->extra_bits);
        size_t offset = resolve_offset(blocks->recent_offsets, value, length);

        if (--count > 0) {
#pragma GCC unroll 3
            for (size_t i = 0; i < SEQUENCE_FIELDS; i++) {
                size_t field = (const size_t[]){LITERALS_LENGTH, MATCH_LENGTH, OFFSET}[i];
                size_t next = states[field]->next_base + take(&loaded, states[field]->next_bits);

                states[field] = &tables[field].states[next];
            }
        }
        if (UNLIKELY(at + (loaded.count >> 3) < bits.start))
            return inexact_sequences;
        if (UNLIKELY(length > (size_t)(literals_end - literal)))
            return "a zstd block's sequences use more literals than it has";
        if (UNLIKELY(length + match > (size_t)(out.end - out.next)))
            return too_long;
        copy_literals(out.next, literal, length);
        literal += length;
        out.next += length;
        if (UNLIKELY(offset - 1 >= MIN((size_t)(out.next - out.oldest), out.window_bytes)))
            return "a zstd match has an offset of 0, or one beyond its window";
        copy_match(out.next, offset, match);
        out.next += match;
        if (count == 0)
            break;
    }
    *literals = slice_of(literal, (size_t)(literals_end - literal));
    output->next = out.next;
    return (at - bits.start) * 8 + (ptrdiff_t)loaded.count == 0 ? NULL : inexact_sequences;
}

HOT_INLINE const char *decode(struct zstd_blocks *blocks, struct slice block,
                              struct zstd_output *out)
{
    struct unpacker in = {.rest = block};
    struct slice literals = {.data = blocks->literals};
    size_t count = 0;
    const char *problem =
        decode_literals(blocks, &in, (size_t)(out->end - out->next), &literals.size);

    if (problem == NULL)
        problem = read_sequences_header(blocks, &in, &count);
    if (problem == NULL && count > 0)
        problem = run_sequences(blocks, in.rest, count, &literals, out);
    if (problem != NULL)
        return problem;
    if (literals.size > (size_t)(out->end - out->next))
        return too_long;
    out->next = mempcpy(out->next, literals.data, literals.size);
    return NULL;
}

void zstd_blocks_begin_frame(struct zstd_blocks *blocks)
{
    memcpy(blocks->recent_offsets, (const uint32_t[OFFSET_CHOICES]){1, 4, 8},
           sizeof(blocks->recent_offsets));
    for (enum sequence_field field = 0; field < SEQUENCE_FIELDS; field++)
        blocks->tables[field].defined = false;
    blocks->huffman.defined = false;
}

#ifdef __x86_64__
/* Decoding is mostly shifts and masks of variable width, each of which BMI2 does in one step. */
__attribute__((target("bmi,bmi2"))) static const char *
decode_with_bmi2(struct zstd_blocks *blocks, struct slice block, struct zstd_output *out)
{
    return decode(blocks, block, out);
}
#endif

const char *zstd_block_decode(struct zstd_blocks *blocks, struct slice block,
                              struct zstd_output *out)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("bmi2"))
        return decode_with_bmi2(blocks, block, out);
#endif
    return decode(blocks, block, out);
}
