/*
 * The contents of a simulated filesystem. Each file and folder has a current state, which reads
 * see, a durable state, and the list of changes between the two. A flush or a folder sync makes
 * changes durable. A power loss keeps, drops or tears each of the others, in any order.
 */
#pragma once

#include "millrace/base/buffer.h"
#include "millrace/base/slice.h"
#include "millrace/base/vector.h"
#include "rng.h"

struct content {
    int64_t size;
    VECTOR(struct buffer *) blocks; /* shared between copies; NULL is zeroes */
};

enum change_kind { CHANGE_WRITE, CHANGE_TRUNCATE, CHANGE_ALLOCATE };

struct change {
    enum change_kind kind;
    int64_t position; /* of a write; for a truncation or an allocation, the new size */
    struct buffer *bytes;
    int64_t sequence;
};

struct name {
    char *text;
    int node; /* -1 removes the name */
};

/*
 * An atomic change to a folder. A rename uses both entries: it removes one name and adds another.
 */
struct name_change {
    struct name names[2];
};

typedef VECTOR(struct name) name_vector;
typedef VECTOR(struct change) change_vector;

struct inode {
    bool is_folder;
    int links;
    int64_t modified_ms;

    struct content content, durable_content;
    change_vector changes;
    change_vector orphaned_writes; /* a killed process's writes, still in flight */

    name_vector names, durable_names;
    VECTOR(struct name_change) name_changes;
};

struct media {
    VECTOR(struct inode *) nodes; /* the first is the root */
    int64_t sequence;             /* of the latest change */
    int64_t used_bytes;
};

void media_init(struct media *media);
void media_free(struct media *media);
/* The same names and bytes with the same changes pending. */
struct media media_copy(const struct media *media);
void media_lose_power(struct media *media, struct rng *rng);

/*
 * Both return an inode's number. media_find returns -1 if the path does not exist, and sets
 * `folder` to the number of its parent and `name` to its last component.
 */
int media_find(const struct media *media, const char *path, int *folder, const char **name);
int media_create(struct media *media, int folder, const char *name, bool is_folder);
/* How many names, in any folder, end in a suffix. */
int media_count_names(const struct media *media, const char *suffix);
/* With `to` NULL it removes the name. */
void media_rename(struct media *media, int folder, const char *from, const char *to);
void media_sync_folder(struct inode *folder);

/* Applies a change that is not yet durable. It takes over the change's reference to its bytes. */
void media_change(struct media *media, struct inode *file, struct change change);
/* Applies the writes that a killed process had left in flight. */
void media_apply_orphaned_writes(struct media *media, struct inode *file);
/* Makes the latest change durable or loses it, and leaves the earlier ones as they are. */
void media_flush_latest(struct media *media, struct inode *file, bool lose);
/* Makes the changes up to a sequence number durable or, as a failed flush may, loses them. */
void media_flush(struct media *media, struct inode *file, int64_t sequence, bool lose);
int64_t content_read(const struct content *content, uint8_t *bytes, int64_t size, int64_t position);
