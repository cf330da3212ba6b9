/* CRC-32C, the checksum of Kafka's record batches and of Millrace's own files. */
#pragma once

#include "millrace/base/slice.h"

/* Continues a CRC-32C over more bytes. Start from 0. */
uint32_t checksum_extend(uint32_t checksum, struct slice bytes);
