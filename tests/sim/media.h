/*
 * A simulated filesystem's contents. Each file and folder has what reads see, what is durable, and
 * the changes between the two. A power loss keeps, drops or tears each of those, in any order.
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
    int64_t position; /* for the other two kinds, the size */
    struct buffer *bytes;
    int64_t sequence;
};

struct name {
    char *text;
    int node; /* -1 removes the name */
};

/* Atomic: a rename is two names. */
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
    change_vector orphans; /* a killed process's writes, still in flight */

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
void media_lose_power(struct media *media, struct dice *dice);

/* Each gives a node's number, or -1. `folder` and `name` get the path's two parts. */
int media_find(const struct media *media, const char *path, int *folder, const char **name);
int media_create(struct media *media, int folder, const char *name, bool is_folder);
/* How many names, in any folder, end in a suffix. */
int media_count_names(const struct media *media, const char *suffix);
/* With `to` NULL it removes the name. */
void media_rename(struct media *media, int folder, const char *from, const char *to);
void media_sync_folder(struct inode *folder);

/* Takes the change's reference to its bytes. */
void media_change(struct media *media, struct inode *file, struct change change);
void media_land_orphans(struct media *media, struct inode *file);
/* Makes the changes up to a sequence number durable or, as a failed flush may, loses them. */
void media_flush(struct media *media, struct inode *file, int64_t sequence, bool lose);
int64_t content_read(const struct content *content, uint8_t *bytes, int64_t size, int64_t position);
