/*
 * Packs and unpacks checkpoint files, as docs/disk-format.md lays them out under "Checkpoints".
 * What is unpacked comes from a disk, so it is checked and never asserted.
 */
#include "checkpoint_file.h"

#include "files.h"
#include "millrace/base/bytes.h"
#include "millrace/base/checksum.h"

#define NAME_PREFIX "checkpoint-"

enum { MAGIC = 0x4d524350 /* "MRCP" */, CHECKSUM_BYTES = 4 };
enum { FLAG_DAMAGED = 1 << 0, FLAG_INCOMPLETE = 1 << 1, FLAG_DISCARDING = 1 << 2 };

void log_state_free(struct log_state *state)
{
    VECTOR_FREE(&state->segments);
    VECTOR_FREE(&state->epochs);
    txn_index_free(&state->txn_index);
    *state = (struct log_state){0};
}

void log_state_pack(const struct log_state *state, const struct producers *producers,
                    byte_vector *out)
{
    pack_i32(out, (state->damaged ? FLAG_DAMAGED : 0) | (state->incomplete ? FLAG_INCOMPLETE : 0) |
                      (state->discarding ? FLAG_DISCARDING : 0));
    pack_i64(out, state->start_offset);
    pack_i32(out, (int32_t)state->segments.count);
    VECTOR_EACH(summary, &state->segments)
        summary_pack(summary, out);
    producers_pack(producers, out);
    pack_i64(out, state->high_watermark);
    epochs_pack(&state->epochs, out);
    if (state->txn_index.open.count + state->txn_index.unreplicated.count == 0 &&
        state->txn_index.replicated_offset == 0)
        return; /* it has never had a transaction */
    txn_index_pack(&state->txn_index, out);
    producers_pack_serials(producers, out);
}

static bool is_plausible(const struct log_state *state)
{
    int64_t end_offset = 0;

    VECTOR_EACH(summary, &state->segments) {
        if (!summary_is_plausible(summary) || summary->base_offset < end_offset)
            return false;
        end_offset = MAX(summary->end_offset, summary->base_offset + 1);
    }
    return state->start_offset >= 0 &&
           state->start_offset <= (end_offset > 0 ? VECTOR_LAST(&state->segments).end_offset : 0);
}

/* Format 1 ends before this part. Its one replica was always in epoch 0. */
static void unpack_history(struct unpacker *in, struct log_state *state)
{
    if (in->rest.size > 0) {
        state->high_watermark = unpack_i64(in);
        epochs_unpack(&state->epochs, in);
    } else if (state->segments.count > 0 && VECTOR_LAST(&state->segments).end_offset > 0) {
        state->high_watermark = VECTOR_LAST(&state->segments).end_offset;
        VECTOR_PUSH(&state->epochs, (struct epoch_start){.epoch = 0, .offset = 0});
    }
}

bool log_state_unpack(struct slice bytes, struct log_state *state, struct producers *producers)
{
    struct unpacker in = {.rest = bytes};
    int32_t flags = unpack_i32(&in);

    state->damaged = flags & FLAG_DAMAGED;
    state->incomplete = flags & FLAG_INCOMPLETE;
    state->discarding = flags & FLAG_DISCARDING;
    state->start_offset = unpack_i64(&in);
    for (int32_t left = unpack_i32(&in); left > 0 && !in.failed; left--)
        VECTOR_PUSH(&state->segments, summary_unpack(&in));
    if (producers != NULL) {
        producers_unpack(producers, &in);
        unpack_history(&in, state);
        if (in.rest.size > 0)
            txn_index_unpack(&state->txn_index, &in);
        producers_unpack_serials(producers, &in);
    }
    return !in.failed && is_plausible(state);
}

void envelope_begin(byte_vector *out, int32_t magic)
{
    pack_i32(out, magic);
    pack_i32(out, FORMAT_VERSION);
}

void envelope_end(byte_vector *out)
{
    pack_i32(out, (int32_t)checksum_extend(0, packed(out)));
}

bool envelope_open(struct slice bytes, int32_t magic, struct unpacker *content)
{
    if (bytes.size < CHECKSUM_BYTES || bytes.size > INT_MAX)
        return false;
    bytes.size -= CHECKSUM_BYTES;
    *content = (struct unpacker){.rest = bytes};
    return checksum_extend(0, bytes) == (uint32_t)load_i32(bytes.data + bytes.size) &&
           unpack_i32(content) == magic && format_is_known(unpack_i32(content));
}

void checkpoint_file_begin(byte_vector *out, const struct checkpoint_header *header)
{
    envelope_begin(out, MAGIC);
    pack_i64(out, header->run_number);
    pack_i64(out, header->run_id);
    pack_i32(out, header->shard);
    pack_i32(out, header->shard_count);
    pack_i64(out, header->first_live_lap);
}

size_t checkpoint_file_begin_entry(byte_vector *out, struct log_id id)
{
    pack_uuid(out, id.topic_id);
    pack_i32(out, id.partition);
    pack_i32(out, 0);
    return out->count;
}

void checkpoint_file_end_entry(byte_vector *out, size_t start)
{
    store_i32(out->items + start - sizeof(int32_t), (int32_t)(out->count - start));
}

void checkpoint_file_add(byte_vector *out, struct log_id id, struct slice state)
{
    size_t start = checkpoint_file_begin_entry(out, id);

    pack_bytes(out, state);
    checkpoint_file_end_entry(out, start);
}

bool checkpoint_file_write(struct disk *disk, const char *folder_path,
                           const struct checkpoint_header *header, byte_vector *bytes,
                           struct error *error)
{
    struct path name = path_format(NAME_PREFIX "%" PRId64 "-%d", header->run_number, header->shard);

    envelope_end(bytes);

    bool written = file_replace(disk, path_format("%s/" OWN_FOLDER, folder_path).text, name.text,
                                packed(bytes), error);

    bytes->count -= CHECKSUM_BYTES;
    return written;
}

bool is_checkpoint_file_name(const char *name)
{
    return strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) == 0 && strchr(name, '.') == NULL;
}

bool is_stale_checkpoint_file(const char *name, int64_t run_number, int32_t shard_count)
{
    struct path current = path_format(NAME_PREFIX "%" PRId64 "-", run_number);
    size_t length = strlen(current.text);

    /*
     * A file with this run's number may still be old: if it was damaged, its number was not counted
     * when this run's was chosen. The files of shards that exist have been replaced by now.
     */
    if (is_checkpoint_file_name(name) && strncmp(name, current.text, length) == 0)
        return strtol(name + length, NULL, 10) >= shard_count;
    return strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) == 0;
}

bool checkpoint_file_open(struct slice bytes, struct checkpoint_header *header,
                          struct unpacker *entries)
{
    if (!envelope_open(bytes, MAGIC, entries))
        return false;
    header->run_number = unpack_i64(entries);
    header->run_id = unpack_i64(entries);
    header->shard = unpack_i32(entries);
    header->shard_count = unpack_i32(entries);
    header->first_live_lap = unpack_i64(entries);
    return !entries->failed && (header->run_number | header->first_live_lap) >= 0 &&
           MAX(header->run_number, header->first_live_lap) < INT64_MAX / 2;
}

bool checkpoint_file_next(struct unpacker *entries, struct log_id *id, struct slice *state)
{
    id->topic_id = unpack_uuid(entries);
    id->partition = unpack_i32(entries);
    *state = unpack_bytes(entries, (uint32_t)unpack_i32(entries));
    return !entries->failed;
}
