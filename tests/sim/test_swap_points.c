/*
 * Crashes before each disk call of a few passes of compaction. Each crash is tried as a kill and as
 * a power loss, with the checkpoint files and without them. If it leaves a half-written segment,
 * the start that follows is also interrupted by power losses.
 */
#include "fixture.h"
#include "millrace/base/logger.h"

enum { KEYS = 40, BATCHES = 24, POWER_LOSSES = 3, CLEANING_MS = 8000 };

struct trial {
    struct fixture fixture;
    struct faults sabotage;
    int64_t starts;
    const char *problem;
};

/*
 * Compacts a log and crashes at the given disk call. The journal still holds the segments' original
 * bytes, in a lap that a checkpoint has retired, so recovery must not replay them.
 */
static struct media crash_while_cleaning(struct trial *trial, int64_t calls, bool *crashed)
{
    struct fixture *fixture = &trial->fixture;

    fixture_init(fixture, 2 * KIB, KEYS);
    fixture->faults.ignore_draft_flushes = trial->sabotage.ignore_draft_flushes;
    fixture_begin(fixture);
    fixture_append(fixture, BATCHES, 150);
    fixture_wait(fixture, 3000);

    struct topic_config config = fixture->history.config;

    config.cleanup_policy = CLEANUP_COMPACT;
    config.max_compaction_lag_ms = 1;
    history_reconfigure(&fixture->history, config);
    fixture->harness.machine.calls_until_crash = calls;
    for (int ms = 0; ms < CLEANING_MS && !fixture->harness.machine.crashed; ms += 100) {
        fixture_wait(fixture, 100);
        if (ms == CLEANING_MS / 2 || ms + 100 == CLEANING_MS)
            fixture_assert(history_check_all(&fixture->history));
    }
    *crashed = fixture->harness.machine.crashed;
    return harness_stop(&fixture->harness);
}

static void remove_checkpoints(struct media *media)
{
    const char *ignored;
    int parent, folder = media_find(media, "/a/millrace", &parent, &ignored);
    struct inode *node = media->nodes.items[folder];

    for (size_t i = node->names.count; i-- > 0;) {
        char *name = memory_format("%s", node->names.items[i].text);

        if (strncmp(name, "checkpoint", 10) == 0)
            media_rename(media, folder, name, NULL);
        free(name);
    }
    media_sync_folder(node);
}

static const char *check_log(struct fixture *fixture, bool to_the_end)
{
    struct history *history = &fixture->history;

    if (fixture_count_files(fixture, ".cleaning") > 0)
        return "a draft was left behind";

    const char *problem = history_check_recovered(history, true);

    for (int i = 0; i < 5; i++)
        problem = problem ?: history_check_retry(history);
    if (problem != NULL || !to_the_end)
        return problem;
    fixture_wait(fixture, CLEANING_MS);
    problem = history_check_all(history);
    if (problem == NULL &&
        compaction_model_count_stale(history, log_offsets(history->log).end - 1) > 0)
        return "the cleaning was never finished";
    return problem;
}

/*
 * Starts on the media, checks the log, and frees them. The model is restored afterwards, because a
 * record that is gone in one outcome of a crash may be present in another.
 */
static void check_start(struct trial *trial, struct media media, bool to_the_end)
{
    struct fixture *fixture = &trial->fixture;
    const struct history before = fixture->history;

    fixture_start(fixture, media, 0);
    trial->problem = trial->problem ?: check_log(fixture, to_the_end);
    trial->starts++;
    media = harness_stop(&fixture->harness);
    media_free(&media);
    fixture->history = before;
}

static struct media after_power_loss(struct trial *trial, const struct media *crash_image)
{
    struct media media = media_copy(crash_image);

    media_lose_power(&media, &trial->fixture.rng);
    return media;
}

static void check_interrupted_starts(struct trial *trial, const struct media *crash_image)
{
    struct fixture *fixture = &trial->fixture;
    bool crashed = true;

    for (int64_t calls = 1; crashed; calls += rng_between(&fixture->rng, 1, 4)) {
        fixture_start(fixture, media_copy(crash_image), calls);
        crashed = fixture->harness.machine.crashed;
        machine_crash(&fixture->harness.machine);

        struct media second = harness_stop(&fixture->harness);

        check_start(trial, after_power_loss(trial, &second), false);
        media_free(&second);
    }
}

static void check_crash_image(struct trial *trial, const struct media *crash_image)
{
    for (int i = 0; i < 2 * (1 + POWER_LOSSES); i++) {
        struct media media = i < 2 ? media_copy(crash_image) : after_power_loss(trial, crash_image);

        if (i % 2 == 1)
            remove_checkpoints(&media);
        check_start(trial, media, i / 2 == 1);
    }
    if (media_count_names(crash_image, ".cleaning") > 0)
        check_interrupted_starts(trial, crash_image);
}

static void check_every_point(struct trial *trial)
{
    bool crashed = true;

    for (int64_t calls = 1; crashed && trial->problem == NULL; calls++) {
        struct media crash_image = crash_while_cleaning(trial, calls, &crashed);

        CHECK(crashed || trial->fixture.history.keyed.removed_tombstones > 0);
        check_crash_image(trial, &crash_image);
        media_free(&crash_image);
        history_free(&trial->fixture.history);
    }
}

static void a_swap_is_completed_or_discarded(void **state)
{
    struct trial trial = {0};

    (void)state;
    check_every_point(&trial);
    fixture_assert(trial.problem);
    print_message("%" PRId64 " starts\n", trial.starts);
    assert_true(trial.starts > 1000);
}

static void without_the_draft_flush_it_fails(void **state)
{
    struct trial trial = {.sabotage.ignore_draft_flushes = true};

    (void)state;
    check_every_point(&trial);
    assert_non_null(trial.problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_swap_is_completed_or_discarded),
        cmocka_unit_test(without_the_draft_flush_it_fails),
    };

    logger_set_level(LOGGER_SILENT);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
