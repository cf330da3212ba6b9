/* libFuzzer's entry points. If SEED_FOLDER is set, the seeds are first written there. */
#include "fuzz.h"

#include "millrace/base/memory.h"

#include <stdio.h>

int LLVMFuzzerInitialize(int *argument_count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *seed_folder;
static int seed_count;

void fuzz_add_seed(struct slice input)
{
    char *path = memory_format("%s/seed-%d", seed_folder, seed_count++);
    FILE *file = fopen(path, "wb");

    if (file == NULL || fwrite(input.data, 1, input.size, file) != input.size ||
        fclose(file) != 0) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    free(path);
}

int LLVMFuzzerInitialize(int *argument_count, char ***arguments)
{
    (void)argument_count;
    (void)arguments;
    seed_folder = getenv("SEED_FOLDER");
    if (seed_folder != NULL)
        fuzz_make_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_run(slice_of(data, size));
    return 0;
}
