/* When a log is worth compacting, how far, and which of its segments to merge. */
#pragma once

#include "storage/cleaner.h"

/* What a pass over a log would do. */
struct cleanable {
    int64_t clean_offset;
    int64_t end_offset; /* it learns the keys between the two, which may be none */
    bool is_due;
    double urgency;
};

struct cleanable cleanable_survey(const struct log *log);
/* Whether the log's segment is worth rewriting with no new keys. */
bool cleanable_is_untidy(const struct log *log, size_t number);
bool cleanable_may_merge(const struct topic_config *config, const struct summary *first,
                         const struct summary *next);
