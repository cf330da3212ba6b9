/* Looking at a real file's bytes in place, and surviving when they cannot be read. */
#include "millrace/kernel/thread.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

enum { FILE_BYTES = 3 * MIB, START = 2 * MIB - 100, CUT = 2 * MIB + 8192 };

struct sum {
    int file;
    bool truncates;
    volatile int64_t total;
};

static void add_up(void *argument, struct slice bytes)
{
    struct sum *sum = argument;

    if (sum->truncates)
        assert_int_equal(ftruncate(sum->file, CUT), 0);
    for (size_t i = 0; i < bytes.size; i++)
        sum->total += ((const volatile uint8_t *)bytes.data)[i];
}

static void a_file_that_shrinks_meanwhile_gives_an_error_and_no_crash(void **state)
{
    struct error error;
    struct kernel_thread *thread = kernel_thread_create(&(struct thread_options){0}, &error);
    struct disk *disk = loop_io(kernel_thread_loop(thread))->disk;
    uint8_t *ones = memset(memory_allocate(FILE_BYTES), 1, FILE_BYTES);
    int file = memfd_create("segment", 0);

    (void)state;
    /* Twice, since a handler that left the signal blocked would work once. */
    for (int round = 0; round < 2; round++) {
        struct sum whole = {.file = file}, cut = {.file = file, .truncates = true};

        assert_int_equal(disk->write(disk, file, ones, FILE_BYTES, 0), 0);
        assert_int_equal(disk->inspect(disk, file, FILE_BYTES - START, START, add_up, &whole), 0);
        assert_int_equal(whole.total, FILE_BYTES - START);
        assert_int_equal(disk->inspect(disk, file, FILE_BYTES - START, START, add_up, &cut), -EIO);
        assert_int_equal(cut.total, CUT - START);
    }
    close(file);
    free(ones);
    kernel_thread_destroy(thread);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_that_shrinks_meanwhile_gives_an_error_and_no_crash),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
