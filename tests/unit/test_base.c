/* Tests src/base: log lines, UUIDs, checksums, unpacking, errors, arenas and hash tables. */
#include "millrace/base/arena.h"
#include "millrace/base/checksum.h"
#include "millrace/base/error.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/base/logger.h"
#include "millrace/base/packing.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void assert_escaped(const char *text, const char *expected)
{
    char out[64];

    assert_int_equal(logger_escape(out, sizeof(out), slice_of_text(text)), strlen(expected));
    assert_string_equal(out, expected);
}

static void a_log_line_holds_only_printable_text(void **state)
{
    char out[8];

    (void)state;
    assert_escaped("caf\xc3\xa9 \xf0\x9f\x8c\x8a", "caf\xc3\xa9 \xf0\x9f\x8c\x8a");
    assert_escaped("a\nb\x1b[0m\x7f", "a\\x0ab\\x1b[0m\\x7f");
    assert_escaped("\xc2\x9b", "\\xc2\\x9b");          /* a one-character escape sequence */
    assert_escaped("\xe2\x80\xa8", "\\xe2\\x80\\xa8"); /* a line separator */
    assert_escaped("\xc0\x8a", "\\xc0\\x8a");          /* an overlong newline */
    assert_escaped("\xe2\x82", "\\xe2\\x82");          /* cut short */
    logger_escape(out, sizeof(out), slice_of_text("\n\n\n"));
    assert_string_equal(out, "\\x0a");
}

static void a_uuid_is_written_as_kafka_writes_it(void **state)
{
    struct uuid metadata_topic = {{[15] = 1}}, full, parsed;

    (void)state;
    memset(&full, 0xff, sizeof(full));
    assert_string_equal(uuid_format(metadata_topic).text, "AAAAAAAAAAAAAAAAAAAAAQ");
    assert_string_equal(uuid_format(full).text, "_____________________w");
    assert_true(uuid_parse(slice_of_text("AAAAAAAAAAAAAAAAAAAAAQ"), &parsed) &&
                uuid_equal(parsed, metadata_topic));
    assert_false(uuid_parse(slice_of_text("AAAAAAAAAAAAAAAAAAAA+Q"), &parsed));
    assert_false(uuid_parse(slice_of_text("AAAA"), &parsed));
}

static void the_checksum_is_crc32c_in_any_pieces(void **state)
{
    (void)state;
    assert_int_equal(checksum_extend(0, slice_of_text("123456789")), 0xe3069283);
    assert_int_equal(
        checksum_extend(checksum_extend(0, slice_of_text("1234")), slice_of_text("56789")),
        0xe3069283);
}

static void unpacking_past_the_end_fails_for_good(void **state)
{
    struct unpacker in = {slice_of("\0\0\0\5\0\0\0\6", 8)};

    (void)state;
    assert_int_equal(unpack_i32(&in), 5);
    assert_false(in.failed);
    assert_int_equal(unpack_i64(&in), 0);
    assert_int_equal(unpack_i32(&in), 0);
    assert_true(in.failed);
}

static void an_error_gains_context(void **state)
{
    struct error error;

    (void)state;
    error_describe(&error, ENOSPC, "cannot write %s", "x");
    error_prefix(&error, "topic %d", 7);
    assert_string_equal(error.text, "topic 7: cannot write x: No space left on device");
    assert_int_equal(error.code, ENOSPC);
}

static void an_arena_wastes_little_between_large_allocations(void **state)
{
    struct arena arena = {0};
    size_t asked_bytes = 0;

    (void)state;
    for (size_t size = 100 * KIB; size < 300 * KIB; size += 4 * KIB) {
        arena_allocate(&arena, 64);
        arena_allocate(&arena, size);
        asked_bytes += 64 + size;
    }
    assert_in_range(arena.heap_bytes, asked_bytes, asked_bytes + asked_bytes / 20);
    arena_free(&arena);
}

static void an_arena_uses_its_own_memory_first(void **state)
{
    _Alignas(16) uint8_t memory[64];
    struct arena arena;

    (void)state;
    arena_init(&arena, memset(memory, 1, sizeof(memory)), sizeof(memory));
    assert_ptr_equal(arena_allocate(&arena, 60), memory);
    assert_int_equal(memory[59], 0);
    assert_int_equal(arena.heap_bytes, 0);
    assert_string_equal(arena_format(&arena, "%d", 42).data, "42");
    assert_true(arena.heap_bytes > 0);
    arena_free(&arena);
}

static void keys_made_to_collide_in_uthash_are_spread(void **state)
{
    enum { BUCKETS = 256, KEYS = 256 };
    unsigned lengths[BUCKETS] = {0}, plain, keyed;

    (void)state;
    for (uint32_t key = 0, found = 0; found < KEYS; key++) {
        const uint32_t padded[3] = {key};

        HASH_JEN(padded, sizeof(padded), plain);
        if (plain % BUCKETS != 0)
            continue;
        found++;
        HASH_VALUE(padded, sizeof(padded), keyed);
        assert_true(++lengths[keyed % BUCKETS] < 32);
    }
}

static void min_and_max_evaluate_each_argument_once(void **state)
{
    int low = 1, high = 5;

    (void)state;
    assert_int_equal(MIN(low++, high++), 1);
    assert_int_equal(MAX(low++, MIN(high++, 100)), 6);
    assert_int_equal(low, 3);
    assert_int_equal(high, 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_log_line_holds_only_printable_text),
        cmocka_unit_test(a_uuid_is_written_as_kafka_writes_it),
        cmocka_unit_test(the_checksum_is_crc32c_in_any_pieces),
        cmocka_unit_test(unpacking_past_the_end_fails_for_good),
        cmocka_unit_test(an_error_gains_context),
        cmocka_unit_test(an_arena_wastes_little_between_large_allocations),
        cmocka_unit_test(an_arena_uses_its_own_memory_first),
        cmocka_unit_test(keys_made_to_collide_in_uthash_are_spread),
        cmocka_unit_test(min_and_max_evaluate_each_argument_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
