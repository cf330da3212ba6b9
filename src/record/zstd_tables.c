/* Builds zstd's FSE and Huffman decoding tables, on the thread that owns them. */
#include "zstd_tables.h"

#include "codec.h"

enum {
    MOST_SYMBOLS = 53,
    FSE_FEWEST_BITS = 5,
    /* The count of a symbol that is rarer than one state in the table. It gets one even so. */
    RARE = -1,
    MOST_WEIGHTS = 255,
    FIRST_DIRECT_WEIGHTS = 128,
};

enum table_mode { MODE_PREDEFINED, MODE_RLE, MODE_DESCRIBED, MODE_REPEAT };

/* How many of a table's 2^bits states each symbol has. */
struct distribution {
    unsigned bits;
    unsigned symbol_count;
    int16_t counts[MOST_SYMBOLS];
};

/* Each symbol stands for a range of 2^extra_bits values. The ranges follow on from `first`. */
struct alphabet {
    unsigned most_bits;
    unsigned symbol_count;
    uint32_t first;
    uint8_t extra_bits[MOST_SYMBOLS];
    struct distribution predefined;
};

/* RFC 8878 gives these in sections 3.1.1.3.2.1 and 3.1.1.3.2.2. */
static const struct alphabet alphabets[SEQUENCE_FIELDS] = {
    [LITERALS_LENGTH] =
        {
            .most_bits = 9,
            .symbol_count = 36,
            .first = 0,
            .extra_bits = {[16] = 1, 1, 1, 1,  2,  2,  3,  3,  4,  6,
                           7,        8, 9, 10, 11, 12, 13, 14, 15, 16},
            .predefined =
                {
                    .bits = 6,
                    .symbol_count = 36,
                    .counts = {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1,  1,  2,  2,
                               2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1},
                },
        },
    [OFFSET] =
        {
            .most_bits = 8,
            .symbol_count = 32,
            .first = 1,
            .extra_bits = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                           16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31},
            .predefined =
                {
                    .bits = 5,
                    .symbol_count = 29,
                    .counts = {1, 1, 1, 1, 1, 1, 2, 2, 2, 1,  1,  1,  1,  1, 1,
                               1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1},
                },
        },
    [MATCH_LENGTH] =
        {
            .most_bits = 9,
            .symbol_count = 53,
            .first = 3,
            .extra_bits = {[32] = 1, 1, 1, 1,  2,  2,  3,  3,  4,  4, 5,
                           7,        8, 9, 10, 11, 12, 13, 14, 15, 16},
            .predefined =
                {
                    .bits = 6,
                    .symbol_count = 53,
                    .counts = {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1,  1,  1,  1,  1,  1,  1, 1,
                               1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1,
                               1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1},
                },
        },
};

static const struct alphabet weight_alphabet = {.most_bits = 6,
                                                .symbol_count = HUFFMAN_MOST_BITS + 1};

static unsigned highest_bit(uint32_t value)
{
    return 31 ^ (unsigned)__builtin_clz(value);
}

static bool read_distribution(struct distribution *distribution, const struct alphabet *alphabet,
                              struct unpacker *in)
{
    struct bit_reader bits = {.bytes = in->rest};

    *distribution = (struct distribution){.bits = bits_take(&bits, 4) + FSE_FEWEST_BITS};
    if (distribution->bits > alphabet->most_bits)
        return false;
    for (unsigned states_left = 1 << distribution->bits; states_left > 0;) {
        if (distribution->symbol_count >= alphabet->symbol_count)
            return false;

        /* A count is stored plus one, and the smallest values take one bit less than the rest. */
        unsigned width = highest_bit(states_left + 1);
        unsigned short_values = (2U << width) - 1 - (states_left + 1);
        unsigned value = bits_take(&bits, width);

        if (value >= short_values && bits_take(&bits, 1))
            value += (1 << width) - short_values;

        int count = (int)value - 1;

        distribution->counts[distribution->symbol_count++] = (int16_t)count;
        states_left -= count == RARE ? 1 : (unsigned)count;
        /* After a count of 0 comes the number of further ones, three at a time. */
        for (unsigned zeroes = count == 0 ? 3 : 0; zeroes == 3;) {
            zeroes = bits_take(&bits, 2);
            distribution->symbol_count += zeroes;
        }
    }
    unpack_bytes(in, (bits.position + 7) / 8);
    return !in->failed;
}

/* Assigns the states to the symbols. Rare symbols take the last ones. */
static void spread_symbols(const struct distribution *distribution, uint8_t *symbols)
{
    unsigned size = 1 << distribution->bits, common = size, position = 0;
    unsigned stride = size / 2 + size / 8 + 3;
    uint8_t in_order[(1 << FSE_MOST_BITS) + sizeof(uint64_t)];
    uint8_t *next = in_order;

    for (unsigned symbol = 0; symbol < distribution->symbol_count; symbol++) {
        int count = distribution->counts[symbol];
        uint64_t eight = symbol * UINT64_C(0x0101010101010101);

        if (count == RARE) {
            symbols[--common] = (uint8_t)symbol;
            continue;
        }
        for (int i = 0; i == 0 || i < count; i += sizeof(eight))
            memcpy(next + i, &eight, sizeof(eight));
        next += count;
    }
    CHECK(next == in_order + common);
    for (unsigned i = 0; i < common; position = (position + stride) & (size - 1)) {
        if (position < common)
            symbols[position] = in_order[i++];
    }
}

static void build_table(struct fse_table *table, const struct distribution *distribution,
                        const struct alphabet *alphabet)
{
    uint8_t symbols[1 << FSE_MOST_BITS];
    uint32_t bases[MOST_SYMBOLS], numbers[MOST_SYMBOLS], base = alphabet->first;
    unsigned bits = distribution->bits, size = 1 << bits;

    spread_symbols(distribution, symbols);
    for (unsigned symbol = 0; symbol < distribution->symbol_count; symbol++) {
        bases[symbol] = base;
        base += UINT32_C(1) << alphabet->extra_bits[symbol];
        numbers[symbol] = (uint32_t)abs(distribution->counts[symbol]);
    }
    /* The states of a symbol are numbered from its count up, and share the table among them. */
    for (unsigned state = 0; state < size; state++) {
        uint8_t symbol = symbols[state];
        uint32_t number = numbers[symbol]++;
        unsigned next_bits = bits - highest_bit(number);

        table->states[state] = (struct fse_state){
            .base = bases[symbol],
            .extra_bits = alphabet->extra_bits[symbol],
            .next_bits = (uint8_t)next_bits,
            .next_base = (uint16_t)((number << next_bits) - size),
        };
    }
    table->bits = bits;
    table->defined = true;
}

bool fse_table_read(struct fse_table *table, enum sequence_field field, unsigned mode,
                    struct unpacker *in)
{
    const struct alphabet *alphabet = &alphabets[field];
    struct distribution distribution = alphabet->predefined;

    if (mode == MODE_REPEAT)
        return table->defined;
    if (mode == MODE_DESCRIBED && !read_distribution(&distribution, alphabet, in))
        return false;
    if (mode == MODE_RLE) {
        unsigned symbol = (unsigned)unpack_little_endian(in, 1);

        if (in->failed || symbol >= alphabet->symbol_count)
            return false;
        distribution = (struct distribution){.bits = 0, .symbol_count = symbol + 1};
        distribution.counts[symbol] = 1;
    }
    build_table(table, &distribution, alphabet);
    return true;
}

/* Two states take turns until the stream runs out. Returns the number of weights, or 0. */
static size_t read_compressed_weights(struct slice bytes, uint8_t *weights)
{
    struct unpacker in = {.rest = bytes};
    struct distribution distribution;
    struct backward_bits bits;
    struct fse_table table;

    if (!read_distribution(&distribution, &weight_alphabet, &in) ||
        !backward_bits_open(&bits, in.rest))
        return 0;
    build_table(&table, &distribution, &weight_alphabet);

    struct fse_state current = table.states[backward_bits_take(&bits, table.bits)];
    struct fse_state other = table.states[backward_bits_take(&bits, table.bits)];

    if (bits.left < 0)
        return 0;
    for (size_t count = 0; count + 2 <= MOST_WEIGHTS;) {
        size_t next = current.next_base + backward_bits_take(&bits, current.next_bits);

        weights[count++] = (uint8_t)current.base;
        current = other;
        other = table.states[next];
        if (bits.left < 0) {
            weights[count++] = (uint8_t)current.base;
            return count;
        }
    }
    return 0;
}

/* Returns the number of weights, or 0. The last symbol's weight is implied, and not among them. */
static size_t read_weights(struct unpacker *in, uint8_t *weights)
{
    size_t header = unpack_little_endian(in, 1);

    if (header < FIRST_DIRECT_WEIGHTS) {
        struct slice bytes = unpack_bytes(in, header);

        return in->failed ? 0 : read_compressed_weights(bytes, weights);
    }

    size_t count = header - FIRST_DIRECT_WEIGHTS + 1;
    struct slice pairs = unpack_bytes(in, (count + 1) / 2);

    if (in->failed)
        return 0;
    for (size_t i = 0; i < count; i++)
        weights[i] = i % 2 == 0 ? pairs.data[i / 2] >> 4 : pairs.data[i / 2] & 0xf;
    return count;
}

static void fill_words(struct huffman_word *words, size_t count, struct huffman_word word)
{
    const struct huffman_word eight[] = {word, word, word, word, word, word, word, word};

    if (count < COUNT_OF(eight)) {
        for (size_t i = 0; i < count; i++)
            words[i] = word;
        return;
    }
    for (size_t i = 0; i < count; i += COUNT_OF(eight))
        memcpy(words + i, eight, sizeof(eight));
}

bool huffman_table_read(struct huffman_table *table, struct unpacker *in)
{
    uint8_t weights[MOST_WEIGHTS + 1];
    uint32_t of_weight[16] = {0}, total = 0;
    size_t count = read_weights(in, weights);

    /* A symbol of weight w has 2^(w-1) parts of the table, and the last one has all the rest. */
    for (size_t i = 0; i < count; i++) {
        of_weight[weights[i]]++;
        total += (1 << weights[i]) >> 1;
    }
    if (total == 0 || total >= 1 << HUFFMAN_MOST_BITS)
        return false;

    unsigned bits = highest_bit(total) + 1;
    uint32_t rest = (1 << bits) - total;

    weights[count] = (uint8_t)(highest_bit(rest) + 1);
    of_weight[weights[count++]]++;
    /* libzstd also requires that the longest words have weight 1. */
    if ((rest & (rest - 1)) != 0 || of_weight[1] == 0)
        return false;

    uint32_t starts[HUFFMAN_MOST_BITS + 2] = {0};
    unsigned scale = HUFFMAN_MOST_BITS - bits;

    for (unsigned weight = 1; weight <= bits; weight++)
        starts[weight + 1] = starts[weight] + (of_weight[weight] << (weight - 1 + scale));
    CHECK(starts[bits + 1] == COUNT_OF(table->words));
    for (size_t symbol = 0; symbol < count; symbol++) {
        unsigned weight = weights[symbol];

        if (weight == 0)
            continue;

        uint32_t span = 1 << (weight - 1 + scale);

        fill_words(
            table->words + starts[weight], span,
            (struct huffman_word){.bits = (uint8_t)(bits + 1 - weight), .symbol = (uint8_t)symbol});
        starts[weight] += span;
    }
    table->defined = true;
    return true;
}
