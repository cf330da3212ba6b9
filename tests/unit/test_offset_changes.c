/* Whoever follows a group's changes, in pages of any size, ends up with the group's offsets. */
#include "millrace/group/group.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { PARTITIONS = 300, NONE = -1 };

struct follower {
    int64_t generation;
    int64_t version;
    int64_t offsets[PARTITIONS];
    int room;
    int visited;
};

static bool take_change(const struct offset_change *change, void *argument)
{
    struct follower *follower = argument;

    assert_true(change->version > follower->version);
    assert_true(slice_equal(change->group_id, slice_of_text("g")));
    follower->version = change->version;
    follower->offsets[change->partition] = change->is_removal ? NONE : change->offset;
    return ++follower->visited < follower->room;
}

static bool follow(struct follower *follower, const struct offset_changes *changes, int room)
{
    if (follower->generation != changes->generation) {
        *follower = (struct follower){.generation = changes->generation};
        memset(follower->offsets, NONE, sizeof(follower->offsets));
    }
    follower->room = room;
    follower->visited = 0;
    return offset_changes_visit(changes, follower->version, take_change, follower);
}

static void set_offset(struct group *group, int32_t partition, int64_t offset)
{
    struct group_record record = {.group_id = group_id(group),
                                  .kind = RECORD_OFFSET,
                                  .removed = offset == NONE,
                                  .offset = {.topic = slice_of_text("t"),
                                             .partition = partition,
                                             .offset = offset,
                                             .metadata = slice_of_text("")}};

    group_restore(group, &record, -1);
}

static void a_follower_gets_every_change_and_nothing_else(void **state)
{
    struct offset_changes changes = {0};
    struct group *group = group_create(slice_of_text("g"));
    struct follower follower = {.generation = -1};
    int64_t offsets[PARTITIONS];
    unsigned seed = 1;
    int comparisons = 0;

    (void)state;
    memset(offsets, NONE, sizeof(offsets));
    group_track_offsets(group, &changes);
    for (int step = 0; step < 100000; step++) {
        int32_t partition = rand_r(&seed) % PARTITIONS;

        offsets[partition] = rand_r(&seed) % 5 - 1;
        set_offset(group, partition, offsets[partition]);
        if (rand_r(&seed) % 20 == 0 && follow(&follower, &changes, 1 + rand_r(&seed) % 100)) {
            assert_memory_equal(follower.offsets, offsets, sizeof(offsets));
            comparisons++;
        }
    }
    assert_true(comparisons > 1000 && changes.generation > 3);
    assert_true(changes.entries.count < 4000);

    assert_true(follow(&follower, &changes, INT32_MAX));
    for (int32_t i = 0; i < PARTITIONS; i++)
        set_offset(group, i, offsets[i]);
    for (int64_t offset = 10; offset < 20; offset++)
        set_offset(group, 0, offset);
    assert_true(follow(&follower, &changes, INT32_MAX));
    assert_int_equal(follower.visited, 1);

    group_destroy(group);
    offset_changes_free(&changes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_follower_gets_every_change_and_nothing_else),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
