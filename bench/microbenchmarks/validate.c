/* What a batch costs on its way in. Rates count records, and their bytes before compression. */
#include "shim.h"

#include "millrace/base/checksum.h"
#include "millrace/record/builder.h"
#include "millrace/record/validate.h"

#include <stdio.h>

enum { LINE_BYTES = 200, LONGEST_VALUE_BYTES = KIB };

static void checksum(struct micro *micro, int64_t size)
{
    uint8_t *bytes = memset(memory_allocate((size_t)size), 'x', (size_t)size);

    for (int64_t left = micro_start(micro); left > 0; left--)
        MICRO_KEEP(checksum_extend(0, slice_of(bytes, (size_t)size)));
    micro_stop(micro, (struct micro_work){.bytes = size});
    free(bytes);
}

MICRO("checksum/256B", checksum, 256)
MICRO("checksum/2KiB", checksum, 2 * KIB)
MICRO("checksum/1MiB", checksum, MIB)

/* Text that compresses about as a service's log does. */
static void write_log_lines(char *text, size_t size, unsigned short *seed)
{
    static const char *const paths[] = {"orders", "users/profile", "search", "cart/items"};

    for (size_t used = 0; used < size;) {
        long random = nrand48(seed);

        used += (size_t)snprintf(
            text + used, size - used,
            "2025-03-01T12:00:%02ld.%03ldZ INFO http.server host=web-%02ld method=GET "
            "path=/api/v2/%s status=200 duration_ms=%ld trace=%08lx "
            "agent=\"Mozilla/5.0 (X11; Linux x86_64)\" message=\"request served\"\n",
            random % 60, random % 997, random % 23, paths[random % 4], random % 251,
            (unsigned long)nrand48(seed));
    }
}

static void validate(struct micro *micro, enum batch_codec codec, int64_t batch_bytes,
                     size_t value_bytes)
{
    const struct batch_rules rules = {
        .max_batch_bytes = 2 * MIB,
        .max_decompressed_bytes = 2 * MIB,
        .timestamp_before_max_ms = INT64_MAX,
        .timestamp_after_max_ms = INT64_MAX,
        .zstd_allowed = true,
    };
    struct decompressor *decompressor = decompressor_create();
    struct batch_builder builder = {0};
    byte_vector batch = {0};
    unsigned short seed[3] = {1, 2, 3};
    char value[LONGEST_VALUE_BYTES];

    do {
        write_log_lines(value, value_bytes, seed);
        batch_builder_add(&builder, &(struct new_record){.timestamp = builder.record_count / 16,
                                                         .value = slice_of(value, value_bytes)});
    } while ((int64_t)builder.records.count < batch_bytes);

    struct micro_work work = {(int64_t)builder.records.count, builder.record_count};

    batch_builder_finish(&builder, codec, BATCH_NO_PRODUCER, &batch);
    for (int64_t left = micro_start(micro); left > 0; left--)
        CHECK(batch_validate(decompressor, batch.items, batch.count, &rules).verdict ==
              BATCH_VALID);
    micro_stop(micro, work);
    VECTOR_FREE(&batch);
    batch_builder_free(&builder);
    decompressor_destroy(decompressor);
}

static void validate_lines(struct micro *micro, int64_t batch_bytes)
{
    validate(micro, CODEC_NONE, batch_bytes, LINE_BYTES);
}

static void validate_bulk(struct micro *micro, int64_t value_bytes)
{
    validate(micro, CODEC_NONE, MIB, (size_t)value_bytes);
}

static void validate_zipped(struct micro *micro, int64_t codec)
{
    validate(micro, (enum batch_codec)codec, 64 * KIB, LINE_BYTES);
}

MICRO("validate/single", validate_lines, LINE_BYTES)
MICRO("validate/keyed", validate_lines, 2 * KIB)
MICRO("validate/bulk", validate_bulk, LONGEST_VALUE_BYTES)
MICRO("validate/tiny_records", validate_bulk, 16)
MICRO("validate/zipped/none", validate_zipped, CODEC_NONE)
MICRO("validate/zipped/gzip", validate_zipped, CODEC_GZIP)
MICRO("validate/zipped/snappy", validate_zipped, CODEC_SNAPPY)
MICRO("validate/zipped/lz4", validate_zipped, CODEC_LZ4)
MICRO("validate/zipped/zstd", validate_zipped, CODEC_ZSTD)
