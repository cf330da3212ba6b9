/*
 * The model of compaction. A record may be missing only if it has no key, if a later record has the
 * same key, or if it is a tombstone older than delete.retention.ms. Once a record is missing, it
 * and the earlier records of its key must stay missing.
 */
#pragma once

#include "history.h"
#include "millrace/record/builder.h"

/* Call it whenever the log gets a new config. */
void compaction_model_note_config(struct history *history);
/*
 * Gives the next record a random key or none, perhaps a header, and perhaps makes it a tombstone.
 */
void compaction_model_choose_key(struct history *history, struct new_record *record);

/* Both return what is wrong, or NULL. Pass the log's offsets from before the read or the search. */
const char *compaction_model_check_read(struct history *history, struct log_read read,
                                        int64_t durable_offset, struct slice got,
                                        int64_t *next_offset);
const char *compaction_model_check_search(struct history *history, struct log_offsets offsets,
                                          const struct log_search *search);

/*
 * Counts the records below an offset that compaction should remove, but that have not been seen to
 * be missing.
 */
int64_t compaction_model_count_stale(const struct history *history, int64_t end_offset);
