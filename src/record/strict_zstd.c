/*
 * Decodes a producer's zstd frames (RFC 8878), on the thread that owns the decompressor.
 *
 * libzstd is not used here, because it does not promise to notice damage, and each release notices
 * different kinds. Debian's takes sequences that run out of bits, reserved bits and offsets of 0.
 * The one in the Java client refuses those, and decodes other damage to different bytes. A check
 * beside libzstd would have to repeat nearly all of its work, so this decoder checks as it goes,
 * and takes only frames whose meaning the RFC defines.
 */
#include "codec.h"
#include "zstd_block.h"

#define XXH_STATIC_LINKING_ONLY /* for the size of XXH64_state_t */
#include <xxhash.h>

enum {
    FRAME_MAGIC_BYTES = 4,
    SKIPPABLE_MAGIC = 0x184d2a50, /* with any value in its low four bits */
    SINGLE_SEGMENT = 0x20,
    RESERVED_FLAG = 0x08,
    HAS_CHECKSUM = 0x04,
    BLOCK_HEADER_BYTES = 3,
    /* What level 22 asks for, and the most that consumers accept. Only the used part is held. */
    LARGEST_WINDOW_BYTES = 128 * MIB,
};

enum block_type { BLOCK_RAW, BLOCK_RLE, BLOCK_COMPRESSED };

struct zstd_frame {
    bool open;
    bool has_checksum;
    bool has_size;
    uint64_t stated_bytes;
    uint64_t window_bytes;
    uint64_t produced_bytes;
};

struct strict_zstd {
    struct zstd_frame frame;
    XXH64_state_t checksum;
    struct zstd_blocks blocks;
};

static const char cut_short[] = "the zstd frame is cut short";

/* Takes what follows the magic number off `in`. Returns the problem, or NULL. */
static const char *read_frame_header(struct zstd_frame *frame, struct unpacker *in)
{
    size_t flags = unpack_little_endian(in, 1);
    bool single_segment = flags & SINGLE_SEGMENT;
    uint64_t window = unpack_little_endian(in, single_segment ? 0 : 1);
    uint64_t dictionary = unpack_little_endian(in, (const size_t[]){0, 1, 2, 4}[flags & 3]);
    size_t size_bytes = (const size_t[]){single_segment ? 1 : 0, 2, 4, 8}[flags >> 6];

    *frame = (struct zstd_frame){
        .open = true,
        .has_checksum = flags & HAS_CHECKSUM,
        .has_size = size_bytes > 0,
        .stated_bytes = unpack_little_endian(in, size_bytes) + (size_bytes == 2 ? 256 : 0),
        /* Five bits are a power of two from 1 KiB up, and three add eighths of it. */
        .window_bytes = (8 + (window & 7)) << (7 + (window >> 3)),
    };
    if (single_segment)
        frame->window_bytes = frame->stated_bytes;
    if (in->failed)
        return cut_short;
    if (flags & RESERVED_FLAG)
        return "the zstd frame has a reserved flag set";
    if (dictionary != 0)
        return "the zstd frame needs a dictionary";
    if (frame->window_bytes > LARGEST_WINDOW_BYTES)
        return "the zstd frame needs a window of more than 128 MiB";
    return NULL;
}

static const char *begin_frame(struct decompressor *self, struct unpacker *in)
{
    struct strict_zstd *zstd = self->strict_zstd;
    bool is_frame = codec_input_starts_with(self, "\x28\xb5\x2f\xfd", FRAME_MAGIC_BYTES);
    bool is_skippable = (unpack_little_endian(in, FRAME_MAGIC_BYTES) & ~0xfU) == SKIPPABLE_MAGIC;

    if (is_skippable) {
        unpack_bytes(in, unpack_little_endian(in, sizeof(uint32_t)));
        return in->failed ? cut_short : NULL;
    }
    if (!is_frame)
        return "the records are not zstd frames of the standard format";

    const char *problem = read_frame_header(&zstd->frame, in);

    if (problem != NULL)
        return problem;
    self->history_bytes = zstd->frame.window_bytes;
    XXH64_reset(&zstd->checksum, 0);
    zstd_blocks_begin_frame(&zstd->blocks);
    return NULL;
}

static const char *end_frame(struct strict_zstd *zstd, struct unpacker *in)
{
    struct zstd_frame *frame = &zstd->frame;
    uint64_t checksum = unpack_little_endian(in, frame->has_checksum ? sizeof(uint32_t) : 0);

    frame->open = false;
    if (in->failed)
        return cut_short;
    if (frame->has_size && frame->stated_bytes != frame->produced_bytes)
        return "the zstd frame's stated size does not match its content";
    if (frame->has_checksum && checksum != (uint32_t)XXH64_digest(&zstd->checksum))
        return "the zstd frame's checksum does not match its content";
    return NULL;
}

static const char *decode_block(struct decompressor *self, struct unpacker *in)
{
    struct strict_zstd *zstd = self->strict_zstd;
    struct zstd_frame *frame = &zstd->frame;
    size_t header = unpack_little_endian(in, BLOCK_HEADER_BYTES);
    bool is_last = header & 1;
    enum block_type type = (header >> 1) & 3;
    size_t size = header >> 3, most = MIN(frame->window_bytes, (uint64_t)ZSTD_LARGEST_BLOCK_BYTES);
    struct slice block = unpack_bytes(in, type == BLOCK_RLE ? 1 : size);

    if (in->failed)
        return cut_short;
    if (MAX(size, block.size) > most)
        return "a zstd block is larger than its frame allows";

    uint8_t *start = codec_make_room(self, most + COPY_SLACK_BYTES);
    struct zstd_output out = {
        .next = start,
        .end = start + most,
        .oldest = start - MIN(frame->produced_bytes, self->window.count),
        .window_bytes = frame->window_bytes,
    };
    const char *problem = NULL;

    if (type == BLOCK_RAW)
        out.next = mempcpy(start, block.data, size);
    else if (type == BLOCK_RLE)
        out.next = (uint8_t *)memset(start, block.data[0], size) + size;
    else if (type == BLOCK_COMPRESSED)
        problem = zstd_block_decode(&zstd->blocks, block, &out);
    else
        problem = "a zstd block is of the reserved type";
    if (problem != NULL)
        return problem;

    size_t produced = (size_t)(out.next - start);

    codec_advance(self, 0, produced);
    frame->produced_bytes += produced;
    if (frame->has_checksum)
        XXH64_update(&zstd->checksum, start, produced);
    return is_last ? end_frame(zstd, in) : NULL;
}

static void begin(struct decompressor *self)
{
    if (self->strict_zstd == NULL)
        self->strict_zstd = NEW(struct strict_zstd);
    self->strict_zstd->frame.open = false;
}

static void step(struct decompressor *self)
{
    const struct zstd_frame *frame = &self->strict_zstd->frame;
    struct unpacker in = {.rest = self->input};
    const char *problem = frame->open ? decode_block(self, &in) : begin_frame(self, &in);

    self->input = in.rest;
    if (problem != NULL)
        codec_fail(self, problem);
    else if (!frame->open && in.rest.size == 0)
        self->status = DECOMPRESS_END;
}

const struct codec strict_zstd_codec = {.begin = begin, .step = step};
