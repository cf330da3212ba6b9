/*
 * Reads and writes the frames of the metadata file. The start-up thread reads them, and the thread
 * that keeps the metadata copy writes them.
 *
 * A frame is flushed before anything is written after it. Then an empty frame is written behind it,
 * which the next real frame overwrites. So if a bad frame has a good header anywhere behind it, it
 * was once whole, and is damage. Otherwise it is a write that a crash cut short.
 */
#include "millrace/storage/metadata_file.h"

#include "files.h"
#include "millrace/base/checksum.h"

#define FILE_NAME "metadata"
#define MAGIC "MRMD"

enum { VERSION = 1, MAGIC_BYTES = 4, HEADER_BYTES = 32 };

struct metadata_frame_header {
    int32_t version;
    int64_t size_bytes;
    uint32_t checksum;
};

static void pack_frame(byte_vector *out, int64_t position, struct slice contents)
{
    size_t start = out->count;

    pack_bytes(out, slice_of_text(MAGIC));
    pack_i32(out, VERSION);
    pack_i64(out, position);
    pack_i64(out, (int64_t)contents.size);
    pack_i32(out, (int32_t)checksum_extend(0, contents));
    pack_i32(out, (int32_t)checksum_extend(0, slice_skip(packed(out), start)));
    pack_bytes(out, contents);
}

static bool append(struct disk *disk, const char *path, int64_t position, struct slice frame,
                   struct slice empty_frame, struct error *error)
{
    int file = disk->open(disk, path, DISK_WRITE);

    if (!succeeded(file, "open", path, error))
        return false;

    bool ok = succeeded(disk->write(disk, file, frame.data, (int64_t)frame.size, position), "write",
                        path, error) &&
              succeeded(disk->flush(disk, file), "flush", path, error);

    /* The frame is durable whether or not this write succeeds. */
    if (ok)
        disk->write(disk, file, empty_frame.data, (int64_t)empty_frame.size,
                    position + (int64_t)frame.size);
    disk->close(disk, file);
    return ok;
}

static bool replace(struct disk *disk, const struct folder *folder, struct slice bytes,
                    struct error *error)
{
    struct path own_folder = path_format("%s/" OWN_FOLDER, folder->path);
    struct path temporary = path_format("%s/" FILE_NAME ".tmp", own_folder.text);
    /*
     * The file holds SCRAM keys. file_replace would create its temporary file readable by others,
     * so that file is created here first, with a private mode.
     */
    int file = disk->open(disk, temporary.text, DISK_WRITE | DISK_CREATE | DISK_PRIVATE);

    if (!succeeded(file, "create", temporary.text, error))
        return false;
    disk->close(disk, file);
    if (file_replace(disk, own_folder.text, FILE_NAME, bytes, error))
        return true;
    /* On a full disk, the temporary file would keep the last free blocks from the logs. */
    disk->remove(disk, temporary.text);
    return false;
}

bool metadata_file_write(struct disk *disk, const struct folder *folder, int64_t *end,
                         struct slice contents, struct error *error)
{
    int64_t position = *end;
    size_t frame_bytes = HEADER_BYTES + contents.size;
    byte_vector bytes = {0};

    CHECK(contents.size > 0);
    *end += (int64_t)frame_bytes;
    VECTOR_RESERVE(&bytes, frame_bytes + HEADER_BYTES);
    pack_frame(&bytes, position, contents);
    pack_frame(&bytes, *end, slice_of("", 0));

    bool ok = position == 0 ? replace(disk, folder, packed(&bytes), error)
                            : append(disk, path_format("%s/" METADATA_FILE_PATH, folder->path).text,
                                     position, slice_of(bytes.items, frame_bytes),
                                     slice_skip(packed(&bytes), frame_bytes), error);

    VECTOR_FREE(&bytes);
    return ok;
}

static bool unpack_header(struct slice file, size_t position, struct metadata_frame_header *header)
{
    struct unpacker in = {.rest = slice_skip(file, position)};

    if (in.rest.size < HEADER_BYTES ||
        !slice_equal(unpack_bytes(&in, MAGIC_BYTES), slice_of_text(MAGIC)))
        return false;
    header->version = unpack_i32(&in);

    int64_t stated_position = unpack_i64(&in);

    header->size_bytes = unpack_i64(&in);
    header->checksum = (uint32_t)unpack_i32(&in);
    return stated_position == (int64_t)position &&
           (uint32_t)unpack_i32(&in) ==
               checksum_extend(0, slice_of(file.data + position, HEADER_BYTES - sizeof(uint32_t)));
}

static bool has_header_after(struct slice file, size_t position)
{
    struct metadata_frame_header header;

    while (++position < file.size)
        if (unpack_header(file, position, &header))
            return true;
    return false;
}

static bool read_frames(struct slice file, const char *path, byte_vector *contents,
                        struct error *error)
{
    struct metadata_frame_header header;
    size_t position = 0;

    while (unpack_header(file, position, &header)) {
        if (header.version > VERSION) {
            error_describe(error, 0, "%s was written by a newer Millrace (format %d)", path,
                           header.version);
            error->code = ENOTSUP;
            return false;
        }

        struct unpacker in = {.rest = slice_skip(file, position + HEADER_BYTES)};
        struct slice frame = unpack_bytes(&in, (size_t)header.size_bytes);

        if (in.failed || frame.size == 0 || checksum_extend(0, frame) != header.checksum)
            break;
        pack_bytes(contents, frame);
        position += HEADER_BYTES + frame.size;
    }
    /* The first frame was flushed before the file had its name. */
    if (position == 0 || has_header_after(file, position))
        return error_set(error, "%s is damaged at byte %zu", path, position);
    return true;
}

bool metadata_file_read(struct disk *disk, const struct folder *folder, byte_vector *contents,
                        struct error *error)
{
    struct path path = path_format("%s/" METADATA_FILE_PATH, folder->path);
    byte_vector file = {0};
    bool ok = file_read_all(disk, path.text, &file, error)
                  ? read_frames(packed(&file), path.text, contents, error)
                  : error->code == ENOENT;

    VECTOR_FREE(&file);
    return ok;
}
