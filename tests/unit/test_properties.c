/* Tests the parsing and escaping of Java's .properties format. */
#include "millrace/config/properties.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define BYTES(literal) slice_of(literal, sizeof(literal) - 1)

/* Each property as "line:[key][value]", with "!" after one that is flagged. */
static void assert_reads(struct slice bytes, const char *expected)
{
    struct arena arena = {0};
    struct properties properties;
    struct property property;
    struct error error;
    char found[1024] = "";

    assert_true(properties_init(&properties, bytes, &arena, &error));
    while (properties_next(&properties, &property))
        snprintf(found + strlen(found), sizeof(found) - strlen(found), "%d:[%s][%s]%s",
                 property.line, property.key, property.value,
                 property.bad_escape || property.spaces_after_backslash ? "!" : "");
    assert_string_equal(found, expected);
    arena_free(&arena);
}

static void splits_at_any_separator(void **state)
{
    (void)state;
    assert_reads(BYTES("a=1\nb:2\nc 3\n d \t= 4 \t\ne\n=5"),
                 "1:[a][1]2:[b][2]3:[c][3]4:[d][4]5:[e][]6:[][5]");
    assert_reads(BYTES("a==1\nb = : 2\nc d=3"), "1:[a][=1]2:[b][: 2]3:[c][d=3]");
    assert_reads(BYTES("a\\=b\\ c\\:=1"), "1:[a=b c:][1]");
    assert_reads(BYTES(""), "");
}

static void counts_lines_past_comments_and_any_ending(void **state)
{
    (void)state;
    assert_reads(BYTES("# a=1\r\n  ! b=2\r\n\r\nc=3\rd=4\n\n\fe=5 # 6"),
                 "4:[c][3]5:[d][4]7:[e][5 # 6]");
    assert_reads(BYTES("# a comment is not continued \\\na=1"), "2:[a][1]");
}

static void joins_continued_lines(void **state)
{
    (void)state;
    assert_reads(BYTES("a=1,\\\r\n    2,\\\n#3\nb=4"), "1:[a][1,2,#3]4:[b][4]");
    assert_reads(BYTES("a=1\\\\\nb=2\\\n\nc=3\\"), "1:[a][1\\]2:[b][2]4:[c][3]");
    assert_reads(BYTES("a=1,\\ \nb"), "1:[a][1,]!2:[b][]");
}

static void reads_escapes(void **state)
{
    (void)state;
    assert_reads(BYTES("a=x\\t\\n\\q\\#\\\\u0041"), "1:[a][x\t\nq#\\u0041]");
    assert_reads(BYTES("\\u0061=\\u00e9\\u20AC\\ud83d\\ude00"), "1:[a][é€😀]");
    assert_reads(BYTES("a=\\users\nb=\\u0000\nc=\\ud83d\nd=\\u00"),
                 "1:[a][\\users]!2:[b][\\u0000]!3:[c][\\ud83d]!4:[d][\\u00]!");
}

static void decodes_what_editors_save(void **state)
{
    (void)state;
    assert_reads(BYTES("k=é"), "1:[k][é]");
    assert_reads(BYTES("\xef\xbb\xbfk=é"), "1:[k][é]");
    assert_reads(BYTES("k=\xe9"), "1:[k][é]");
    assert_reads(BYTES("\xff\xfek\0=\0\xe9\0\r\0\n\0"), "1:[k][é]");
    assert_reads(BYTES("\xfe\xff\0k\0=\x20\xac"), "1:[k][€]");
}

static void refuses_what_is_not_a_settings_file(void **state)
{
    const char *const cases[][2] = {
        {"/dev/zero", "too large"}, {"/", "Is a directory"}, {"/no/such", "/no/such: cannot open"}};
    struct arena arena = {0};
    struct properties properties;
    struct error error;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(properties_open(&properties, cases[i][0], &arena, &error));
        assert_non_null(strstr(error.text, cases[i][1]));
    }
    assert_false(properties_init(&properties, BYTES("k\0=\0"), &arena, &error));
    assert_false(properties_init(&properties, BYTES("\xff\xfek"), &arena, &error));
    assert_non_null(strstr(error.text, "save it as UTF-8"));
    arena_free(&arena);
}

/* Appends `text` with its special characters escaped, and continued at random places. */
static char *write_escaped(char *out, const char *text, unsigned *seed)
{
    for (; *text != '\0'; text++) {
        if (*text == '\n' || *text == '\r' || rand_r(seed) % 4 == 0)
            out += sprintf(out, "\\u%04x", (unsigned)*text);
        else
            out += sprintf(out, strchr("\\=:#! \t", *text) ? "\\%c" : "%c", *text);
        if (rand_r(seed) % 4 == 0)
            out = stpcpy(out, rand_r(seed) % 2 ? "\\\r\n\t " : "\\\n");
    }
    return out;
}

static void any_text_survives_escaping(void **state)
{
    static const char alphabet[] = "\\=:#! \t\r\nutn0a";

    (void)state;
    for (unsigned round = 0; round < 500; round++) {
        char text[12] = "<_________>", file[512], expected[64];
        unsigned seed = round;

        for (size_t i = 1; i < sizeof(text) - 2; i++)
            text[i] = alphabet[(size_t)rand_r(&seed) % strlen(alphabet)];
        write_escaped(stpcpy(write_escaped(file, text, &seed), " = "), text, &seed);
        snprintf(expected, sizeof(expected), "1:[%s][%s]", text, text);
        assert_reads(slice_of_text(file), expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(splits_at_any_separator),
        cmocka_unit_test(counts_lines_past_comments_and_any_ending),
        cmocka_unit_test(joins_continued_lines),
        cmocka_unit_test(reads_escapes),
        cmocka_unit_test(decodes_what_editors_save),
        cmocka_unit_test(refuses_what_is_not_a_settings_file),
        cmocka_unit_test(any_text_survives_escaping),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
