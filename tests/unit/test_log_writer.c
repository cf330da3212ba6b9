/* A process that fails a CHECK has said all that it had to say by the time it is dead. */
#include "millrace/base/log_writer.h"
#include "millrace/base/logger.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum { LINE_COUNT = 5000 };

static _Noreturn void log_and_fail(FILE *log)
{
    struct error error;

    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(SIGABRT, SIG_DFL);
    if (dup2(fileno(log), STDERR_FILENO) >= 0 && log_writer_start(&error)) {
        for (int i = 0; i < LINE_COUNT; i++)
            logger_info("line %d", i);
        CHECK(logger_dropped_lines() < 0);
    }
    _exit(1);
}

static void test_the_last_lines_are_out_before_a_failed_check_aborts(void **state)
{
    FILE *log = tmpfile();
    pid_t child = fork();
    char line[256], expected[32];
    int status;

    (void)state;
    if (child == 0)
        log_and_fail(log);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    assert_int_equal(fseek(log, 0, SEEK_SET), 0);
    for (int i = 0; i < LINE_COUNT; i++) {
        snprintf(expected, sizeof(expected), "INFO  line %d\n", i);
        assert_non_null(fgets(line, sizeof(line), log));
        assert_non_null(strstr(line, expected));
    }
    assert_non_null(fgets(line, sizeof(line), log));
    assert_non_null(strstr(line, "expected logger_dropped_lines() < 0"));
    fclose(log);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_last_lines_are_out_before_a_failed_check_aborts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
