/* The listener of each thread, and bulk operations that report to it. Any thread may call these. */
#include "millrace/base/progress.h"

#include <string.h>

enum { PIECE_BYTES = 64 * KIB, BYTES_PER_NS = 2 };

_Thread_local struct progress_listener *progress_listener;

void *progress_zero(void *to, size_t size)
{
    size_t done = 0;

    for (; size - done > PIECE_BYTES; done += PIECE_BYTES) {
        memset((char *)to + done, 0, PIECE_BYTES);
        progress_report(PIECE_BYTES / BYTES_PER_NS);
    }
    memset((char *)to + done, 0, size - done);
    return to;
}

void *progress_copy(void *to, const void *from, size_t size)
{
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        size_t piece = MIN(size - done, (size_t)PIECE_BYTES);

        memcpy((char *)to + done, (const char *)from + done, piece);
        progress_report((int64_t)piece / BYTES_PER_NS);
    }
    return to;
}
