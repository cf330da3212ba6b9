/*
 * Two crashes in a row, at every pair of points, which seeds alone rarely hit: a kill during an
 * append, then a power loss during the start that follows. Whatever that start relies on, it must
 * first have made durable.
 */
#include "history.h"
#include "millrace/base/logger.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { POWER_LOSSES = 12, BATCH_BYTES = 1000 };

struct story {
    struct dice dice;
    struct rig rig;
    struct history history;
    int checked;
};

static void start(struct story *story, struct media media, int64_t calls_until_crash)
{
    machine_init(&story->rig.machine, &story->dice, media,
                 (struct faults){.capacity_bytes = 8 * MIB}, 0);
    story->rig.machine.calls_until_crash = calls_until_crash;
    assert_true(history_start(&story->history, 1, &story->rig, (struct rig_options){1, 1, MIB, 4}));
}

static void append(struct story *story)
{
    assert_null(history_append(&story->history, BATCH_BYTES));
    rig_wait(&story->rig, 200 * NS_PER_MS);
}

static void check_power_losses(struct story *story, const struct media *wreck)
{
    const struct history before = story->history;

    for (int i = 0; i < POWER_LOSSES; i++, story->checked++) {
        struct media media = media_copy(wreck);

        media_lose_power(&media, &story->dice);
        start(story, media, 0);

        const char *problem = history_check_recovered(&story->history, false);

        media = rig_stop(&story->rig);
        media_free(&media);
        story->history = before;
        if (problem != NULL)
            fail_msg("%s", problem);
    }
}

static void check_every_start(struct story *story, const struct media *killed)
{
    bool crashed = true;

    for (int64_t calls = 1; crashed; calls++) {
        start(story, media_copy(killed), calls);
        crashed = story->rig.machine.crashed;

        struct media wreck = rig_stop(&story->rig);

        check_power_losses(story, &wreck);
        media_free(&wreck);
    }
}

static void check_every_kill(int earlier_batches)
{
    struct story story = {{1}};
    bool killed = true;

    for (int64_t calls = 1; killed; calls++) {
        struct media media;

        story.history = (struct history){{{{1}}}, "t", history_config(MIB, 4096)};
        media_init(&media);
        start(&story, media, 0);
        for (int i = 0; i < earlier_batches; i++)
            append(&story);
        start(&story, rig_stop(&story.rig), 0);
        story.rig.machine.calls_until_crash = calls;
        append(&story);
        killed = story.rig.machine.crashed;
        machine_crash(&story.rig.machine);
        media = rig_stop(&story.rig);
        check_every_start(&story, &media);
        media_free(&media);
        history_free(&story.history);
    }
    assert_true(story.checked > 100 * POWER_LOSSES);
}

static void a_new_log_stays_online(void **state)
{
    (void)state;
    check_every_kill(0);
}

static void a_padded_block_keeps_its_acknowledged_bytes(void **state)
{
    (void)state;
    check_every_kill(2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_log_stays_online),
        cmocka_unit_test(a_padded_block_keeps_its_acknowledged_bytes),
    };

    logger_set_level(LOGGER_SILENT);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
