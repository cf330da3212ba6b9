/* CRC-32C by ISA-L, which picks the fastest instructions that the CPU has. */
#include "millrace/base/checksum.h"

#include <isa-l/crc.h>
#include <limits.h>

uint32_t checksum_extend(uint32_t checksum, struct slice bytes)
{
    CHECK(bytes.size <= INT_MAX);
    if (bytes.size == 0)
        return checksum;
    /* ISA-L leaves CRC-32C's first and last inversion to the caller. */
    return ~crc32_iscsi((uint8_t *)bytes.data, (int)bytes.size, ~checksum);
}
