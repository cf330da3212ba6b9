/*
 * A crash before every disk call of a few passes of compaction: a kill or a power loss, with the
 * checkpoints or without them, and then perhaps a power loss during the start that follows.
 */
#include "fixture.h"
#include "millrace/base/logger.h"

enum { KEYS = 40, BATCHES = 24, POWER_LOSSES = 3, CLEANING_MS = 8000 };

struct trial {
    struct story story;
    struct faults sabotage;
    int64_t starts;
    const char *problem;
};

/* The journal still holds these segments' first bytes, in a lap that a checkpoint has retired. */
static struct media crash_while_cleaning(struct trial *trial, int64_t calls, bool *crashed)
{
    struct story *story = &trial->story;

    story_init(story, 2 * KIB, KEYS);
    story->faults.ignore_draft_flushes = trial->sabotage.ignore_draft_flushes;
    story_begin(story);
    story_append(story, BATCHES, 150);
    story_wait(story, 3000);

    struct topic_config config = story->history.config;

    config.cleanup_policy = CLEANUP_COMPACT;
    config.max_compaction_lag_ms = 1;
    history_reconfigure(&story->history, config);
    story->rig.machine.calls_until_crash = calls;
    for (int ms = 0; ms < CLEANING_MS && !story->rig.machine.crashed; ms += 100) {
        story_wait(story, 100);
        if (ms == CLEANING_MS / 2 || ms + 100 == CLEANING_MS)
            story_assert(history_check_all(&story->history));
    }
    *crashed = story->rig.machine.crashed;
    return rig_stop(&story->rig);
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

static const char *check_log(struct story *story, bool to_the_end)
{
    struct history *history = &story->history;

    if (story_count_files(story, ".cleaning") > 0)
        return "a draft was left behind";

    const char *problem = history_check_recovered(history, true);

    for (int i = 0; i < 5; i++)
        problem = problem ?: history_check_retry(history);
    if (problem != NULL || !to_the_end)
        return problem;
    story_wait(story, CLEANING_MS);
    return history_check_all(history)
               ?: survivors_count_stale(history, log_offsets(history->log).end - 1) > 0
                  ? "the cleaning was never finished"
                  : NULL;
}

/* Takes the media. What one outcome shows to be gone says nothing of another. */
static void check_start(struct trial *trial, struct media media, bool to_the_end)
{
    struct story *story = &trial->story;
    const struct history before = story->history;

    story_start(story, media, 0);
    trial->problem = trial->problem ?: check_log(story, to_the_end);
    trial->starts++;
    media = rig_stop(&story->rig);
    media_free(&media);
    story->history = before;
}

static struct media after_power_loss(struct trial *trial, const struct media *wreck)
{
    struct media media = media_copy(wreck);

    media_lose_power(&media, &trial->story.dice);
    return media;
}

static void check_interrupted_starts(struct trial *trial, const struct media *wreck)
{
    struct story *story = &trial->story;
    bool crashed = true;

    for (int64_t calls = 1; crashed; calls += dice_between(&story->dice, 1, 4)) {
        story_start(story, media_copy(wreck), calls);
        crashed = story->rig.machine.crashed;
        machine_crash(&story->rig.machine);

        struct media second = rig_stop(&story->rig);

        check_start(trial, after_power_loss(trial, &second), false);
        media_free(&second);
    }
}

static void check_wreck(struct trial *trial, const struct media *wreck)
{
    for (int i = 0; i < 2 * (1 + POWER_LOSSES); i++) {
        struct media media = i < 2 ? media_copy(wreck) : after_power_loss(trial, wreck);

        if (i % 2 == 1)
            remove_checkpoints(&media);
        check_start(trial, media, i / 2 == 1);
    }
    if (media_count_names(wreck, ".cleaning") > 0)
        check_interrupted_starts(trial, wreck);
}

static void check_every_point(struct trial *trial)
{
    bool crashed = true;

    for (int64_t calls = 1; crashed && trial->problem == NULL; calls++) {
        struct media wreck = crash_while_cleaning(trial, calls, &crashed);

        CHECK(crashed || trial->story.history.keyed.removed_tombstones > 0);
        check_wreck(trial, &wreck);
        media_free(&wreck);
        history_free(&trial->story.history);
    }
}

static void a_swap_is_completed_or_discarded(void **state)
{
    struct trial trial = {0};

    (void)state;
    check_every_point(&trial);
    story_assert(trial.problem);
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
