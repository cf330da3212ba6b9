/* The names of the codecs, and a batch's CRC-32C. It keeps no state, so any thread may call it. */
#include "millrace/record/batch.h"

#include "millrace/base/checksum.h"

static const char *const codec_names[CODEC_COUNT] = {
    [CODEC_NONE] = "none", [CODEC_GZIP] = "gzip", [CODEC_SNAPPY] = "snappy",
    [CODEC_LZ4] = "lz4",   [CODEC_ZSTD] = "zstd",
};

const char *batch_codec_name(enum batch_codec codec)
{
    return codec < CODEC_COUNT ? codec_names[codec] : "unknown";
}

bool batch_codec_parse(struct slice name, enum batch_codec *codec)
{
    for (enum batch_codec known = CODEC_NONE; known < CODEC_COUNT; known++) {
        if (slice_equal(name, slice_of_text(codec_names[known]))) {
            *codec = known;
            return true;
        }
    }
    return false;
}

static int32_t checksum_of(struct slice batch)
{
    return (int32_t)checksum_extend(0, slice_skip(batch, BATCH_CHECKSUM_START));
}

bool batch_checksum_matches(struct slice batch)
{
    return batch.size >= BATCH_HEADER_BYTES && batch.size <= INT32_MAX &&
           load_i32(batch.data + BATCH_AT_CHECKSUM) == checksum_of(batch);
}

void batch_seal(uint8_t *batch, size_t size)
{
    CHECK(size >= BATCH_HEADER_BYTES && size <= INT32_MAX);
    store_i32(batch + BATCH_AT_LENGTH, (int32_t)size - BATCH_PREFIX_BYTES);
    store_i32(batch + BATCH_AT_CHECKSUM, checksum_of(slice_of(batch, size)));
}
