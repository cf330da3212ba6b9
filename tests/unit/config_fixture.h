/* Loads settings from text on an imagined machine, and keeps what was logged. */
#pragma once

#include "millrace/config/environment.h"
#include "millrace/config/machine.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

static struct machine machine;
static struct config config;
static char output[16384]; /* the log, and then the error if there is one */

static inline int reset(void **state)
{
    static const int cpus[] = {0, 1, 2, 3, 8, 9};

    (void)state;
    machine = (struct machine){cpus, COUNT_OF(cpus), INT64_MAX, 64 * GIB, "box", "/home/a/data"};
    config_free(&config);
    environment_forget();
    return 0;
}

#define CONFIG_TEST(name) cmocka_unit_test_setup_teardown(name, reset, reset)

static inline bool load_with(const char *text, const char *const *overrides, size_t count)
{
    int file = memfd_create("settings", 0), log = memfd_create("log", 0);
    int saved = dup(STDERR_FILENO);
    struct error error;
    char path[32];

    assert_int_equal(write(file, text, strlen(text)), strlen(text));
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    config_free(&config);
    dup2(log, STDERR_FILENO);

    bool loaded = config_load_for(&machine, path, overrides, count, &config, &error);

    if (!loaded)
        fprintf(stderr, "%s\n", error.text);
    dup2(saved, STDERR_FILENO);
    memset(output, 0, sizeof(output));
    assert_true(pread(log, output, sizeof(output) - 1, 0) >= 0);
    close(saved);
    close(log);
    close(file);
    return loaded;
}

static inline void assert_says(const char *expected)
{
    if (strstr(output, expected) == NULL)
        fail_msg("expected \"%s\" in:\n%s", expected, output);
}

static inline void assert_loads(const char *text)
{
    if (!load_with(text, NULL, 0))
        fail_msg("%s\nwas refused:\n%s", text, output);
}

/* With that one problem alone. */
static inline void assert_refused(const char *text, const char *expected)
{
    if (load_with(text, NULL, 0))
        fail_msg("%s\nwas accepted", text);
    assert_says(expected);
    if (strstr(output, "need fixing"))
        fail_msg("%s\nhas several problems:\n%s", text, output);
}
