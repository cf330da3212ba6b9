/* Reads the records inside a batch. Everything here is safe on damaged or hostile bytes. */
#pragma once

#include "millrace/record/batch.h"

#include <stdatomic.h>

/*
 * Decompression state that is reused from batch to batch: one per thread, serving one reader at a
 * time. It takes memory at first use. A batch streams through it, so it holds one record and the
 * codec's own window, each within the reader's limit, and gives large ones back afterwards.
 */
struct decompressor;

struct decompressor *decompressor_create(void);
/* Takes NULL too. */
void decompressor_destroy(struct decompressor *decompressor);

/*
 * For threads that may block, and of which there may be many. Only one such decompressor in the
 * process at a time can be past the first 2 MiB of a batch, and the others wait there. It keeps its
 * place until decompressor_end_turn, so that the place covers what its owner makes of the records.
 */
struct decompressor *decompressor_create_taking_turns(void);
/* Whether it has that place. */
bool decompressor_has_turn(const struct decompressor *decompressor);
/* Frees its buffers and gives the place up. No reader may be open. */
void decompressor_end_turn(struct decompressor *decompressor);

struct record_header {
    struct slice key;
    struct slice value; /* may be null */
};

struct record {
    int64_t offset;
    int64_t timestamp;
    struct slice key;   /* may be null */
    struct slice value; /* may be null */
    int32_t header_count;
    uint8_t attributes;   /* Kafka defines none */
    struct slice headers; /* for record_take_header */
};

struct record_reader {
    const char *problem; /* static text; NULL while the bytes are sound */
    bool too_large;      /* the problem is the limit on decompressed bytes */
    int64_t decompressed_bytes;

    /* Private. */
    struct batch_header header;
    struct decompressor *decompressor; /* NULL if the batch is not compressed */
    struct slice unread;
    int32_t records_left;
    bool skims;               /* it checks large records without holding them; see skim.c */
    int64_t max_record_bytes; /* 0 for no limit */
    struct record skimmed;
};

/*
 * The slice starts with a batch, whose checksum the caller must verify. The decompressor may be
 * NULL if the batch is not compressed.
 */
void record_reader_open(struct record_reader *reader, struct decompressor *decompressor,
                        struct slice batch, int64_t max_decompressed_bytes);

/*
 * False at the end and on a problem. The record's slices last until the next call on the reader.
 * Bytes after the last record are a problem.
 */
MUST_CHECK bool record_reader_next(struct record_reader *reader, struct record *record);

/* Ends every read, finished or not. The public fields stay readable. */
void record_reader_close(struct record_reader *reader);

/* Takes the first header off `headers`. False when none is left. */
MUST_CHECK bool record_take_header(struct slice *headers, struct record_header *header);

/* Work on a batch is left unfinished rather than exceed these. All zeroes is no limit. */
struct batch_budget {
    int64_t effort;     /* an estimate of CPU time, in units of decompressing one byte of text */
    int64_t held_bytes; /* of a codec's window or block, or of an old message */
    const atomic_bool *is_cancelled; /* another thread may set it */
};

/* A search for the first record at or after both an offset and a timestamp. */
struct time_search {
    int64_t from_offset;
    int64_t timestamp;

    bool found;
    int64_t found_offset;
    int64_t max_timestamp; /* the largest among the records seen, which ends as the found one's */

    const struct batch_budget *budget; /* for each batch; NULL for no limit */
    bool is_unfinished;                /* the last batch needs a larger budget */
};

/* Carries the search through one batch. False if damage or the budget's end precedes any answer. */
MUST_CHECK bool batch_find_time(struct decompressor *decompressor, struct slice batch,
                                struct time_search *search);
