/* Runs a target on its seeds, so that the ordinary build keeps it working. */
#include "fuzz.h"

static int seed_count;

void fuzz_add_seed(struct slice input)
{
    fuzz_run(input);
    seed_count++;
}

int main(void)
{
    fuzz_make_seeds();
    CHECK(seed_count > 0);
    return 0;
}
