/* Reads a small file that an operator has named, such as settings or a keystore. */
#pragma once

#include "millrace/base/error.h"
#include "millrace/base/packing.h"

/* Fills an empty vector, which the caller frees. An error does not name the path. This blocks. */
MUST_CHECK bool whole_file_read(const char *path, size_t max_bytes, byte_vector *bytes,
                                struct error *error);
