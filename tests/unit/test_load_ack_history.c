/* Tests that the load generator notices lost, duplicated and reordered records. */
#include "millrace/load/ack_history.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { RECORDS = 10 };

/* Producers a and b take turns at one partition: a0 b0 a1 b1 a2 b2, at offsets 0, 10 and so on. */
static struct ack_history acknowledge_six(size_t limit)
{
    struct ack_history history = ack_history_create(2, 1, RECORDS, limit);

    for (int i = 0; i < 6; i++)
        ack_history_acknowledge(&history, ack_history_of(&history, i % 2, 0), i * RECORDS);
    return history;
}

/* A log has a word for each place: a batch, ".." for a gap, or "xx" for one that retention took. */
static bool verify(struct ack_history *history, const char *log, struct error *error)
{
    for (size_t place = 0; 3 * place < strlen(log); place++) {
        const char *word = log + 3 * place;
        int64_t offset = (int64_t)place * RECORDS;

        if (word[0] == 'x')
            ack_history_verify_skip_to(history, 0, offset + RECORDS);
        else if (word[0] != '.' &&
                 !ack_history_verify_batch(history, word[0] - 'a', 0, (word[1] - '0') * RECORDS,
                                           offset, error))
            return false;
    }
    return ack_history_verify_end(history, 0, error);
}

static void assert_verdict(const char *log, const char *expected)
{
    struct ack_history history = acknowledge_six(100);
    struct error error;
    const char *verdict = verify(&history, log, &error) ? "sound" : error.text;

    if (strstr(verdict, expected) == NULL)
        fail_msg("%s: %s", log, verdict);
    ack_history_free(&history);
}

static void passes_what_was_acknowledged(void **state)
{
    (void)state;
    assert_verdict("a0 b0 a1 b1 a2 b2", "sound");
    assert_verdict("xx xx xx b1 a2 b2", "sound");
    assert_verdict("a0 xx xx b1 a2 b2", "sound");
}

static void finds_a_loss_anywhere(void **state)
{
    (void)state;
    assert_verdict(".. b0 a1 b1 a2 b2", "lost");
    assert_verdict("a0 b0 .. b1 a2 b2", "lost");
    assert_verdict("a0 b0 a1 b1 a2", "lost");
    assert_verdict("xx xx .. b1 a2 b2", "lost");
    assert_verdict("xx xx xx xx .. b2", "lost");
    assert_verdict("", "lost");
}

static void finds_duplicates(void **state)
{
    (void)state;
    assert_verdict("a0 b0 a0 b1 a2 b2", "duplicated");
    assert_verdict("a0 b0 a1 b1 a2 b2 b2", "duplicated");
    assert_verdict("xx xx a0 b1 a2 b2", "duplicated");
}

static void finds_reordering_within_and_between_producers(void **state)
{
    (void)state;
    assert_verdict("a1 b0 a0 b1 a2 b2", "out of order");
    assert_verdict("a0 b0 b1 a1 a2 b2", "moved");
}

static void forgets_the_oldest_at_its_limit(void **state)
{
    struct ack_history history = acknowledge_six(4);
    struct error error;

    (void)state;
    assert_int_equal(ack_history_of(&history, 0, 0)->offsets.count, 2);
    assert_int_equal(ack_history_remembered_from(&history, 0), 3 * RECORDS);
    assert_true(verify(&history, "xx xx xx b1 a2 b2", &error));
    ack_history_free(&history);
}

static void follows_a_sequence_as_it_wraps(void **state)
{
    struct ack_history history = ack_history_create(1, 1, 1 << 30, 100);
    struct error error;

    (void)state;
    for (int64_t i = 0; i < 3; i++)
        ack_history_acknowledge(&history, history.pairs, i << 30);
    assert_true(ack_history_verify_batch(&history, 0, 0, 0, 0, &error));
    assert_true(ack_history_verify_batch(&history, 0, 0, 1 << 30, GIB, &error));
    assert_true(ack_history_verify_batch(&history, 0, 0, 0, 2 * GIB, &error));
    ack_history_free(&history);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_what_was_acknowledged),
        cmocka_unit_test(finds_a_loss_anywhere),
        cmocka_unit_test(finds_duplicates),
        cmocka_unit_test(finds_reordering_within_and_between_producers),
        cmocka_unit_test(forgets_the_oldest_at_its_limit),
        cmocka_unit_test(follows_a_sequence_as_it_wraps),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
