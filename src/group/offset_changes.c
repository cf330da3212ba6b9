/*
 * The entries are in order of version, so a reader's place is found by bisection. When an offset
 * changes again, its older entry is only marked as superseded, and those are swept out once they
 * are half of all. Nothing here reports progress, because the list may be read inside a report.
 */
#include "internal.h"

/*
 * Removals are remembered in this much memory, or in so much for each live offset if that is more.
 * Forgetting them makes every reader fetch all offsets again, and the second limit keeps that cost
 * in proportion to the number of removals.
 */
enum { REMOVED_MIN_BYTES = 64 * KIB, REMOVED_BYTES_PER_OFFSET = 32 };

struct removed_offset {
    struct offset_change change;
    uint8_t group_id[];
};

static void drop_superseded(struct offset_changes *changes)
{
    size_t kept = 0;

    VECTOR_EACH(entry, &changes->entries)
        if (entry->kind != CHANGE_SUPERSEDED)
            changes->entries.items[kept++] = *entry;
    changes->entries.count = kept;
    changes->superseded_count = 0;
}

static void drop_removals(struct offset_changes *changes)
{
    VECTOR_EACH(entry, &changes->entries) {
        if (entry->kind == CHANGE_REMOVAL) {
            free(entry->removed);
            entry->kind = CHANGE_SUPERSEDED;
        }
    }
    drop_superseded(changes);
    changes->removed_bytes = 0;
    changes->generation++;
}

static void supersede(struct offset_changes *changes, const struct committed_offset *committed)
{
    size_t place = FIRST_WHERE(i, changes->entries.count,
                               changes->entries.items[i].version >= committed->version);

    CHECK(place < changes->entries.count && changes->entries.items[place].committed == committed);
    changes->entries.items[place].kind = CHANGE_SUPERSEDED;
    changes->offset_count--;
    if (++changes->superseded_count > changes->entries.count / 2)
        drop_superseded(changes);
}

void offset_changes_note_commit(const struct group *group, struct committed_offset *committed)
{
    struct offset_changes *changes = group->changes;

    if (changes == NULL)
        return;
    if (committed->version != 0)
        supersede(changes, committed);
    committed->version = ++changes->version;
    changes->offset_count++;
    VECTOR_PUSH(&changes->entries, (struct offset_change_entry){.version = committed->version,
                                                                .kind = CHANGE_COMMIT,
                                                                .group = group,
                                                                .committed = committed});
}

static struct offset_change describe(const struct group *group,
                                     const struct committed_offset *committed)
{
    return (struct offset_change){.version = committed->version,
                                  .group_id = group->id,
                                  .topic_id = committed->stored.topic_id,
                                  .partition = committed->stored.partition,
                                  .offset = committed->stored.offset};
}

void offset_changes_note_removal(const struct group *group,
                                 const struct committed_offset *committed)
{
    struct offset_changes *changes = group->changes;

    if (changes == NULL)
        return;

    size_t size_bytes = sizeof(struct removed_offset) + group->id.size;
    struct removed_offset *removed = memory_allocate(size_bytes);

    supersede(changes, committed);
    removed->change = describe(group, committed);
    removed->change.version = ++changes->version;
    removed->change.is_removal = true;
    removed->change.group_id.data = memcpy(removed->group_id, group->id.data, group->id.size);
    VECTOR_PUSH(&changes->entries, (struct offset_change_entry){.version = changes->version,
                                                                .kind = CHANGE_REMOVAL,
                                                                .removed = removed});
    changes->removed_bytes += size_bytes;
    if (changes->removed_bytes >
        MAX((size_t)REMOVED_MIN_BYTES, changes->offset_count * REMOVED_BYTES_PER_OFFSET))
        drop_removals(changes);
}

bool offset_changes_visit(const struct offset_changes *changes, int64_t version,
                          bool (*visit)(const struct offset_change *change, void *argument),
                          void *argument)
{
    size_t count = changes->entries.count;
    size_t next = FIRST_WHERE(i, count, changes->entries.items[i].version > version);

    for (bool wants_more = true; wants_more && next < count; next++) {
        const struct offset_change_entry *entry = &changes->entries.items[next];

        if (entry->kind == CHANGE_REMOVAL) {
            wants_more = visit(&entry->removed->change, argument);
        } else if (entry->kind == CHANGE_COMMIT) {
            struct offset_change change = describe(entry->group, entry->committed);

            wants_more = visit(&change, argument);
        }
    }
    return next == count;
}

void offset_changes_free(struct offset_changes *changes)
{
    drop_removals(changes);
    VECTOR_FREE(&changes->entries);
    *changes = (struct offset_changes){0};
}
