/*
 * The model of compaction. A record may be missing only if it has no key, a later one has its key,
 * or it is a tombstone that has had its time. Once missing, it and its key's earlier records stay
 * so.
 */
#pragma once

#include "history.h"
#include "millrace/record/builder.h"

/* Whenever the log gets a config. */
void survivors_note_config(struct history *history);
/* Gives the next record a key or none, perhaps a header, and perhaps takes its value. */
void survivors_invent_key(struct history *history, struct new_record *record);

/* The offsets are those from before the read or the search. */
const char *survivors_judge_read(struct history *history, struct log_read read,
                                 int64_t durable_offset, struct slice got, int64_t *next_offset);
const char *survivors_judge_search(struct history *history, struct log_offsets offsets,
                                   const struct log_search *search);

/* How many records below an offset no read has missed, though a finished cleaner removes them. */
int64_t survivors_count_stale(const struct history *history, int64_t end_offset);
