/* Reads files and prints lines, for both logs and indexes. */
#include "dump.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OFFSET_DIGITS = 20, STEP_BYTES = 64 * KIB };

static int64_t base_offset_of(const char *path)
{
    const char *name = basename(path);
    int64_t offset = strspn(name, "0123456789") == OFFSET_DIGITS ? strtoll(name, NULL, 10) : -1;

    return offset <= INT64_MAX / 2 ? offset : -1;
}

bool dump_file_open(struct dump_file *file, const char *path, struct error *error)
{
    struct stat status;

    /* Opening a named pipe must not wait for a writer. */
    *file = (struct dump_file){.path = path,
                               .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK),
                               .base_offset = base_offset_of(path)};
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
        return error_system(error, errno, "cannot open it");
    file->size_bytes = status.st_size;
    return S_ISREG(status.st_mode) || error_set(error, "it is not a regular file");
}

bool dump_file_read(const struct dump_file *file, int64_t position, void *bytes, size_t size,
                    struct error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->descriptor, (char *)bytes + done, size - done, position + done);

        if (got < 0)
            return error_system(error, errno, "cannot read at position %" PRId64, position);
        if (got == 0)
            return error_set(error, "it ends early, after position %" PRId64, position);
        done += got;
    }
    return true;
}

bool dump_file_is_zero_from(const struct dump_file *file, int64_t position)
{
    static const uint8_t zeroes[STEP_BYTES];
    uint8_t bytes[STEP_BYTES];
    ssize_t got = 0;

    for (; position < file->size_bytes; position += got) {
        got =
            pread(file->descriptor, bytes, MIN(STEP_BYTES, file->size_bytes - position), position);
        if (got <= 0 || memcmp(bytes, zeroes, got) != 0)
            return got == 0;
    }
    return true;
}

void dump_file_close(struct dump_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
}

json_t *dump_bytes(const struct dump_options *options, struct slice bytes)
{
    if (options->common.json || bytes.data == NULL)
        return output_bytes(bytes);
    return json_stringn_nocheck((const char *)bytes.data, bytes.size);
}

static void format_pairs(byte_vector *line, const char *type, json_t *fields)
{
    const char *name;
    json_t *value;

    if (strcmp(type, "record") == 0)
        pack_bytes(line, slice_of_text("|"));
    json_object_foreach(fields, name, value) {
        pack_bytes(line, slice_of_text(line->count > 0 ? " " : ""));
        pack_bytes(line, slice_of_text(name));
        pack_bytes(line, slice_of_text(json_is_array(value) ? ": [" : ": "));
        output_format(line, value, "null");
        pack_bytes(line, slice_of_text(json_is_array(value) ? "]" : ""));
    }
    VECTOR_PUSH(line, '\n');
}

void dump_print(const struct dump_options *options, const struct dump_file *file, const char *type,
                json_t *fields)
{
    byte_vector line = {0};

    if (options->common.json) {
        json_t *object = json_pack("{s:o, s:s}", "file", output_name(file->path), "type", type);

        json_object_update(object, fields);
        output_format_json(&line, object, JSON_COMPACT);
        json_decref(object);
    } else {
        format_pairs(&line, type, fields);
    }
    fwrite(line.items, 1, line.count, stdout);
    VECTOR_FREE(&line);
    json_decref(fields);
}
