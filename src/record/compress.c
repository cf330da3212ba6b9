#include "compress.h"

#include <isa-l/igzip_lib.h>
#include <lz4frame.h>
#include <snappy-c.h>
#include <zstd.h>

static size_t compress_none(struct slice bytes, uint8_t *out, size_t room)
{
    CHECK(bytes.size <= room);
    memcpy(out, bytes.data, bytes.size);
    return bytes.size;
}

static size_t compress_gzip(struct slice bytes, uint8_t *out, size_t room)
{
    struct {
        struct isal_zstream stream;
        uint8_t tables[ISAL_DEF_LVL2_DEFAULT];
    } *state = NEW(typeof(*state));
    struct isal_zstream *stream = &state->stream;

    isal_deflate_stateless_init(stream);
    stream->gzip_flag = IGZIP_GZIP;
    stream->level = 2;
    stream->level_buf = state->tables;
    stream->level_buf_size = sizeof(state->tables);
    stream->next_in = (uint8_t *)bytes.data;
    stream->avail_in = (uint32_t)bytes.size;
    stream->next_out = out;
    stream->avail_out = (uint32_t)room;
    stream->end_of_stream = 1;
    CHECK(isal_deflate_stateless(stream) == COMP_OK);

    size_t size = stream->total_out;

    free(state);
    return size;
}

static size_t compress_snappy(struct slice bytes, uint8_t *out, size_t room)
{
    CHECK(snappy_compress((const char *)bytes.data, bytes.size, (char *)out, &room) == SNAPPY_OK);
    return room;
}

static size_t compress_lz4(struct slice bytes, uint8_t *out, size_t room)
{
    LZ4F_preferences_t preferences = {.frameInfo.blockMode = LZ4F_blockIndependent};
    size_t size = LZ4F_compressFrame(out, room, bytes.data, bytes.size, &preferences);

    CHECK(!LZ4F_isError(size));
    return size;
}

static size_t compress_zstd(struct slice bytes, uint8_t *out, size_t room)
{
    size_t size = ZSTD_compress(out, room, bytes.data, bytes.size, ZSTD_CLEVEL_DEFAULT);

    CHECK(!ZSTD_isError(size));
    return size;
}

static size_t (*const compressors[CODEC_COUNT])(struct slice, uint8_t *, size_t) = {
    [CODEC_NONE] = compress_none, [CODEC_GZIP] = compress_gzip, [CODEC_SNAPPY] = compress_snappy,
    [CODEC_LZ4] = compress_lz4,   [CODEC_ZSTD] = compress_zstd,
};

void compress_append(enum batch_codec codec, struct slice bytes, byte_vector *out)
{
    CHECK(codec < CODEC_COUNT && bytes.size <= GIB);

    /* Snappy's worst case, a sixth more, is the worst of the four. The rest is for framing. */
    size_t room = snappy_max_compressed_length(bytes.size) + 128;

    VECTOR_RESERVE(out, room);
    out->count += compressors[codec](bytes, out->items + out->count, room);
}
