/* Sums 64 bytes at a time with vector instructions, for devices that do not offload checksums. */
#include "inet_sum.h"

#include <endian.h>

typedef uint32_t lanes __attribute__((vector_size(16)));

/* Up to this size, a lane's sum of 16-bit words cannot overflow. Every IP packet is shorter. */
enum { RUN_MAX_BYTES = 128 * KIB };

static uint16_t fold(uint64_t total)
{
    total = (total & UINT32_MAX) + (total >> 32);
    total = (total & UINT16_MAX) + (total >> 16);
    total = (total & UINT16_MAX) + (total >> 16);
    return (uint16_t)(total + (total >> 16));
}

/*
 * Each 32-bit lane holds two 16-bit words. `whole` sums the lanes and may wrap, while `high` sums
 * only their upper words. Subtracting gives the exact sum of the lower words, with no masking.
 */
static uint64_t add_blocks(const uint8_t *bytes, size_t count)
{
    lanes whole = {0}, high = {0};

    for (const uint8_t *end = bytes + count * 4 * sizeof(lanes); bytes < end;
         bytes += 4 * sizeof(lanes)) {
        lanes a, b, c, d;

        memcpy(&a, bytes, sizeof(a));
        memcpy(&b, bytes + sizeof(a), sizeof(b));
        memcpy(&c, bytes + 2 * sizeof(a), sizeof(c));
        memcpy(&d, bytes + 3 * sizeof(a), sizeof(d));
        whole += (a + b) + (c + d);
        high += ((a >> 16) + (b >> 16)) + ((c >> 16) + (d >> 16));
    }

    lanes both = whole - (high << 16) + high;

    return (uint64_t)both[0] + both[1] + both[2] + both[3];
}

/* RFC 1071 §2(B): words may be added in either byte order, and an odd start swaps the result. */
void inet_sum_add(struct inet_sum *sum, struct slice bytes)
{
    size_t blocks = bytes.size / (4 * sizeof(lanes)), done = blocks * 4 * sizeof(lanes);
    uint64_t total = blocks > 0 ? add_blocks(bytes.data, blocks) : 0;

    CHECK(bytes.size <= RUN_MAX_BYTES);
    for (uint32_t word; done + sizeof(word) <= bytes.size; done += sizeof(word)) {
        memcpy(&word, bytes.data + done, sizeof(word));
        total += le32toh(word);
    }
    for (; done < bytes.size; done++)
        total += (uint32_t)bytes.data[done] << (done % 2 * 8);
    sum->total += sum->is_odd ? __builtin_bswap16(fold(total)) : total;
    sum->is_odd ^= bytes.size % 2;
}

uint16_t inet_sum_finish(struct inet_sum sum)
{
    return __builtin_bswap16((uint16_t)~fold(sum.total));
}
