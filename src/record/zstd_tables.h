/* Builds the decoding tables that a zstd block describes (RFC 8878, section 4). Any thread. */
#pragma once

#include "millrace/base/packing.h"

enum { FSE_MOST_BITS = 9, HUFFMAN_MOST_BITS = 11 };

/* A state gives a value, which is `base` plus `extra_bits` of input, and leads to the next one. */
struct fse_state {
    uint32_t base;
    uint8_t extra_bits;
    uint8_t next_bits;
    uint16_t next_base;
};

struct fse_table {
    bool defined;
    unsigned bits; /* the accuracy: there are 2^bits states */
    struct fse_state states[1 << FSE_MOST_BITS];
};

/* The three values of a sequence, in the order in which a block describes their tables. */
enum sequence_field { LITERALS_LENGTH, OFFSET, MATCH_LENGTH, SEQUENCE_FIELDS };

/* Takes the table's description off `in`, in the given compression mode. False if it is invalid. */
MUST_CHECK bool fse_table_read(struct fse_table *table, enum sequence_field field, unsigned mode,
                               struct unpacker *in);

struct huffman_word {
    uint8_t bits;
    uint8_t symbol;
};

struct huffman_table {
    bool defined;
    /* Indexed by the next HUFFMAN_MOST_BITS bits of input. */
    struct huffman_word words[1 << HUFFMAN_MOST_BITS];
};

/* Takes the tree's description off `in`. False if it is invalid. */
MUST_CHECK bool huffman_table_read(struct huffman_table *table, struct unpacker *in);

/*
 * A stream of bits that is read from its end to its start. At least 7 bytes of the frame precede
 * every such stream, so a load may reach back before it. `left` then turns negative as soon as one
 * of those bits is used.
 */
struct backward_bits {
    const uint8_t *start;
    int64_t left;
};

/* The last byte ends with a 1 and then padding. False if it does not. */
MUST_CHECK static inline bool backward_bits_open(struct backward_bits *bits, struct slice bytes)
{
    if (bytes.size == 0 || bytes.data[bytes.size - 1] == 0)
        return false;
    *bits = (struct backward_bits){
        .start = bytes.data,
        .left = (int64_t)(bytes.size - 1) * 8 + 31 - __builtin_clz(bytes.data[bytes.size - 1]),
    };
    return true;
}

enum { BACKWARD_PEEK_BITS = 56 };

/* Returns the next 56 bits at the top of a word. `left` must not be negative. */
static inline uint64_t backward_bits_peek(struct backward_bits bits)
{
    uint64_t word;

    memcpy(&word, bits.start + (bits.left >> 3) - 7, sizeof(word));
    return le64toh(word) << (8 - (bits.left & 7));
}

/* Takes up to 56 bits. Once the stream has run out, it gives zeroes. */
static inline uint64_t backward_bits_take(struct backward_bits *bits, unsigned count)
{
    uint64_t word = bits->left < 0 ? 0 : backward_bits_peek(*bits);

    bits->left -= count;
    return word >> 1 >> (63 - count);
}
