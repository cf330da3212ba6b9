/*
 * Compresses a batch's records, in a framing of each codec that every Kafka client reads. A
 * compressor is reused from batch to batch, and belongs to one thread.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/record/batch.h"

struct compression {
    enum batch_codec codec;
    /*
     * What compression.gzip.level, compression.lz4.level or compression.zstd.level would say, or 0
     * for a quick default.
     */
    int level;
};

/* A compressor holds back up to this much, so most batches are compressed in one piece. */
enum { COMPRESS_PIECE_BYTES = 4 * MIB };

struct compressor;

struct compressor *compressor_create(void);
/* Takes NULL too. */
void compressor_destroy(struct compressor *compressor);

/* Starts a stream that is appended to `out`. One that was left unfinished is forgotten. */
void compress_begin(struct compressor *compressor, struct compression compression,
                    byte_vector *out);
void compress_write(struct compressor *compressor, struct slice bytes);
/* Writes the last bytes, which may be none, and ends the stream. */
void compress_finish(struct compressor *compressor, struct slice bytes);
/* Gives back unusually large buffers. Call it after every stream, finished or not. */
void compress_end(struct compressor *compressor);

/* Roughly how many bytes can be decompressed in the time that it takes to compress one. */
int64_t compression_effort(struct compression compression);
