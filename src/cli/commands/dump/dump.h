/*
 * The parts of `millrace dump`. Damage that can be skipped is reported with output_problem. A
 * function fails only if it cannot go on with the file.
 */
#pragma once

#include "cli/common/tool.h"
#include "millrace/record/reader.h"

struct dump_options {
    struct common_options common;
    text_vector files;
    struct optional_number max_bytes;
    bool records, data, skip_record_metadata, offsets_decoder, verify_index_only;
};

/* A file is read with pread and not mapped, because a running broker may shorten it. */
struct dump_file {
    const char *path;
    int descriptor;
    int64_t size_bytes;
    int64_t base_offset; /* from its name, or -1 */
};

MUST_CHECK bool dump_file_open(struct dump_file *file, const char *path, struct error *error);
/* Reads exactly `size` bytes, or fails. */
MUST_CHECK bool dump_file_read(const struct dump_file *file, int64_t position, void *bytes,
                               size_t size, struct error *error);
bool dump_file_is_zero_from(const struct dump_file *file, int64_t position);
void dump_file_close(struct dump_file *file);

/* Prints `fields` as one line, of Kafka's "name: value" pairs or of JSON, and frees it. */
void dump_print(const struct dump_options *options, const struct dump_file *file, const char *type,
                json_t *fields);
/* Makes a value for dump_print of a key, a value or a header. */
json_t *dump_bytes(const struct dump_options *options, struct slice bytes);

MUST_CHECK bool dump_log(const struct dump_options *options, const struct dump_file *file,
                         struct error *error);
MUST_CHECK bool dump_index(const struct dump_options *options, const struct dump_file *file,
                           bool by_time, struct error *error);

/* Whether the file is a Millrace segment whose last bytes may so far be only in the journal. */
bool dump_may_be_unsealed(const char *path);

/*
 * Adds a record of __consumer_offsets to `fields` as a decoded key and payload. Returns false, and
 * adds nothing, if the record is not in a format that Millrace writes.
 */
bool dump_put_group_record(const struct dump_options *options, json_t *fields,
                           const struct record *stored);
