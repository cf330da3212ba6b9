/* The parts of `millrace consume`. */
#pragma once

#include "cli/common/rdkafka_client.h"

struct record_style {
    bool timestamp, partition, offset, headers, key, value; /* which to print */
    const char *key_separator, *line_separator, *headers_separator, *null_literal;
    const char *key_class, *value_class, *header_class; /* deserializers; may be NULL */

    /*
     * The width of the integer that each deserializer reads, or 0 to print the bytes as they are.
     */
    int key_bytes, value_bytes, header_bytes;
    bool json, terminal;
};

struct consume_options {
    struct common_options common;
    const char *topic, *include, *group, *offset, *formatter, *style_file;
    struct optional_number partition, max_messages, timeout_ms;
    text_vector style_pairs;
    bool from_beginning, skip_on_error;
    struct record_style style;
    regex_t pattern; /* of --include */
    /*
     * Where to start without a group: an offset, RD_KAFKA_OFFSET_BEGINNING or RD_KAFKA_OFFSET_END.
     */
    int64_t start;
};

/*
 * Reads the formatter's properties from a file, which may be NULL, and from pairs. The
 * deserializers' classes in `style` may have been set already.
 */
MUST_CHECK bool record_style_read(struct record_style *style, const char *path,
                                  const text_vector *pairs, struct arena *arena,
                                  struct error *error);
/* Appends the record with its line separator, or fails and appends nothing. */
MUST_CHECK bool record_format(const struct record_style *style, rd_kafka_message_t *message,
                              byte_vector *out, struct error *error);

struct queued_record {
    rd_kafka_message_t *message;
    size_t end; /* where its text ends in the queue's bytes */
};

/*
 * Records on their way to standard output. One becomes eligible for a commit only once all its
 * bytes have been written. All zeroes is an empty one.
 */
struct output_queue {
    bool commits;
    int64_t written; /* how many records were written out whole */
    int failure;     /* the errno that ended all writing, or 0 */
    byte_vector bytes;
    VECTOR(struct queued_record) records;
};

/* Takes ownership of a message whose text has just been appended to `bytes`. */
void output_queue_add(struct output_queue *queue, rd_kafka_message_t *message);
/*
 * Writes the queue out and empties it. After a failure or Ctrl-C, the rest is dropped uncommitted.
 */
void output_queue_flush(struct output_queue *queue);
void output_queue_free(struct output_queue *queue);

/* Finds the partitions to read, at the start and as more appear. */
struct partition_finder {
    struct rdkafka_client *client;
    const struct consume_options *options;
    bool in_group;
    bool found;       /* whether any partition has been found yet */
    int64_t next_ms;  /* when to look again */
    json_t *followed; /* each topic's count of assigned partitions; NULL before the first look */
};

enum lookup_result { LOOKUP_DONE, LOOKUP_NO_ANSWER, LOOKUP_REFUSED };

/* Fetches metadata, starts to read any partitions that are new, and sets `next_ms`. */
MUST_CHECK enum lookup_result partition_finder_update(struct partition_finder *finder,
                                                      struct error *error);

/* Prints records until the options or the user say to stop. `properties` are the client's. */
MUST_CHECK bool consume_receive(const struct consume_options *options, json_t *properties,
                                bool in_group, struct error *error);
