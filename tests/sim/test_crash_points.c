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

struct trial {
    struct rng rng;
    struct harness harness;
    struct history history;
    int checked;
};

static void start(struct trial *trial, struct media media, int64_t calls_until_crash)
{
    machine_init(&trial->harness.machine, &trial->rng, media,
                 (struct faults){.capacity_bytes = 8 * MIB}, 0);
    trial->harness.machine.calls_until_crash = calls_until_crash;
    assert_true(history_start(
        &trial->history, 1, &trial->harness,
        (struct harness_options){
            .shard_count = 1, .folder_count = 1, .cache_bytes = MIB, .max_open_files = 4}));
}

static void append(struct trial *trial)
{
    assert_null(history_append(&trial->history, BATCH_BYTES));
    harness_wait(&trial->harness, 200 * NS_PER_MS);
}

static void check_power_losses(struct trial *trial, const struct media *crash_image)
{
    const struct history before = trial->history;

    for (int i = 0; i < POWER_LOSSES; i++, trial->checked++) {
        struct media media = media_copy(crash_image);

        media_lose_power(&media, &trial->rng);
        start(trial, media, 0);

        const char *problem = history_check_recovered(&trial->history, false);

        media = harness_stop(&trial->harness);
        media_free(&media);
        trial->history = before;
        if (problem != NULL)
            fail_msg("%s", problem);
    }
}

static void check_every_start(struct trial *trial, const struct media *killed)
{
    bool crashed = true;

    for (int64_t calls = 1; crashed; calls++) {
        start(trial, media_copy(killed), calls);
        crashed = trial->harness.machine.crashed;

        struct media crash_image = harness_stop(&trial->harness);

        check_power_losses(trial, &crash_image);
        media_free(&crash_image);
    }
}

static void check_every_kill(int earlier_batches)
{
    struct trial trial = {.rng = {1}};
    bool killed = true;

    for (int64_t calls = 1; killed; calls++) {
        struct media media;

        trial.history = (struct history){
            .id = {.topic_id = {{1}}}, .topic = "t", .config = history_config(MIB, 4096)};
        media_init(&media);
        start(&trial, media, 0);
        for (int i = 0; i < earlier_batches; i++)
            append(&trial);
        start(&trial, harness_stop(&trial.harness), 0);
        trial.harness.machine.calls_until_crash = calls;
        append(&trial);
        killed = trial.harness.machine.crashed;
        machine_crash(&trial.harness.machine);
        media = harness_stop(&trial.harness);
        check_every_start(&trial, &media);
        media_free(&media);
        history_free(&trial.history);
    }
    assert_true(trial.checked > 100 * POWER_LOSSES);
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
