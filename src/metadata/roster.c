/* Look-ups in a roster. image_change.c makes rosters. */
#include "millrace/metadata/roster.h"

#include "millrace/base/vector.h"

const struct cluster_member *roster_find(const struct roster *roster, int32_t id)
{
    size_t found = FIRST_WHERE(i, roster->count, roster->items[i].id >= id);

    return found < roster->count && roster->items[found].id == id ? &roster->items[found] : NULL;
}

const struct endpoint *member_endpoint(const struct cluster_member *member, struct slice listener)
{
    for (size_t i = 0; i < member->endpoint_count; i++)
        if (slice_equal(member->endpoints[i].listener, listener))
            return &member->endpoints[i];
    return NULL;
}

int32_t roster_count_staying(const struct roster *roster)
{
    int32_t count = 0;

    VECTOR_EACH(member, roster)
        count += !member->leaving;
    return count;
}

void roster_free(struct roster *roster)
{
    if (roster != NULL)
        arena_free(&roster->arena);
    free(roster);
}
