/*
 * Splits standard input into lines. A line that is too long is dropped as it arrives, so memory
 * stays bounded.
 */
#include "produce.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

enum { READ_BYTES = 64 * KIB };

static bool starts_with(struct slice bytes, const char *mark)
{
    return bytes.size >= strlen(mark) && memcmp(bytes.data, mark, strlen(mark)) == 0;
}

bool lines_fill(struct lines *lines, int timeout_ms, struct error *error)
{
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, timeout_ms) <= 0)
        return true;
    if (lines->start > 0)
        VECTOR_DROP_FIRST(&lines->bytes, lines->start);
    lines->scanned -= lines->start;
    lines->start = 0;
    VECTOR_RESERVE(&lines->bytes, READ_BYTES);

    ssize_t size = read(STDIN_FILENO, lines->bytes.items + lines->bytes.count, READ_BYTES);

    if (size < 0)
        return errno == EINTR || errno == EAGAIN ||
               error_system(error, errno, "cannot read the input");
    lines->bytes.count += size;
    lines->ended = size == 0;
    if (lines->number == 0 && !lines->too_long &&
        (starts_with(packed(&lines->bytes), "\xff\xfe") ||
         starts_with(packed(&lines->bytes), "\xfe\xff")))
        return error_set(error, "the input is UTF-16; pass it through `iconv -f UTF-16 -t UTF-8`");
    return true;
}

bool lines_has_rest(const struct lines *lines)
{
    return lines->start < lines->bytes.count || lines->too_long;
}

enum line_status lines_next(struct lines *lines, struct slice *line)
{
    if (!lines_has_rest(lines))
        return LINE_NONE;

    const uint8_t *bytes = lines->bytes.items;
    const uint8_t *newline =
        memchr(bytes + lines->scanned, '\n', lines->bytes.count - lines->scanned);
    size_t end = newline != NULL ? (size_t)(newline - bytes) : lines->bytes.count;

    *line = slice_of(bytes + lines->start, end - lines->start);
    line->size -= line->size > 0 && bytes[end - 1] == '\r';
    lines->too_long |= line->size > PRODUCE_MAX_LINE_BYTES;
    lines->scanned = end + (newline != NULL);
    if (newline == NULL && !lines->ended) {
        if (lines->too_long)
            lines->start = lines->scanned;
        return LINE_NONE;
    }
    lines->start = lines->scanned;
    if (lines->number++ == 0 && starts_with(*line, "\xef\xbb\xbf"))
        *line = slice_skip(*line, 3);
    if (!lines->too_long)
        return LINE_READ;
    lines->too_long = false;
    return LINE_TOO_LONG;
}

void lines_free(struct lines *lines)
{
    VECTOR_FREE(&lines->bytes);
}
