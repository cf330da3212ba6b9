/* The file may be a pipe, so its size is known only once it has been read. */
#include "millrace/base/whole_file.h"

#include <errno.h>
#include <stdio.h>

enum { STEP_BYTES = 16 << 10 };

bool whole_file_read(const char *path, size_t max_bytes, byte_vector *bytes, struct error *error)
{
    FILE *file = fopen(path, "re");

    if (file == NULL)
        return error_system(error, errno, "cannot open the file");
    for (size_t count = STEP_BYTES; count == STEP_BYTES && bytes->count <= max_bytes;) {
        VECTOR_RESERVE(bytes, STEP_BYTES);
        count = fread(bytes->items + bytes->count, 1, STEP_BYTES, file);
        bytes->count += count;
    }

    int code = ferror(file) ? errno : 0;

    fclose(file);
    if (code != 0)
        return error_system(error, code, "cannot read the file");
    return bytes->count <= max_bytes ||
           error_set(error, "the file is too large: the limit is %zu bytes", max_bytes);
}
