/*
 * A target is one file, fuzz_<name>.c, that defines the first two functions. It is linked with
 * libfuzzer.c for tools/fuzz, and with replay.c for a test that runs just its seeds.
 */
#pragma once

#include "millrace/base/slice.h"

/* Runs one input. A failed CHECK or a sanitizer's report is a finding. */
void fuzz_run(struct slice input);

/* Calls fuzz_add_seed with well-formed inputs for the fuzzer to start from. */
void fuzz_make_seeds(void);

void fuzz_add_seed(struct slice input);
