/*
 * Starts storage on a crashed disk that the input has edited, reads what it kept, and starts again.
 * The input is a byte of flags, then edits: a file, a kind, a position, a length and the bytes.
 */
#include "fuzz.h"
#include "history.h"
#include "millrace/base/checksum.h"
#include "millrace/base/logger.h"
#include "millrace/record/batch.h"
#include "storage/frame.h"

enum { LOGS = 3, BATCHES = 12, MAX_EDITS = 16, MAX_READS = 40, EDIT_HEADER_BYTES = 5 };
enum { FLAG_FIX_CHECKSUMS = 1, CLEANING_MS = 900 };
enum edit_kind { EDIT_WRITE, EDIT_TRUNCATE, EDIT_REMOVE, EDIT_KINDS };

struct file {
    int folder;
    int node;
    char *name;
};

static const struct harness_options options = {.shard_count = 1,
                                               .folder_count = 1,
                                               .cache_bytes = MIB,
                                               .max_open_files = 4,
                                               .cleaner = {true, 100, KIB, INT64_MAX}};
static const struct faults faults = {.capacity_bytes = 8 * MIB};
static struct history logs[LOGS];
static struct media crashed;
static VECTOR(struct file) files;

static bool start(struct harness *harness, struct rng *rng, struct media media)
{
    machine_init(&harness->machine, rng, media, faults, 0);
    return history_start(logs, LOGS, harness, options);
}

static void append_batches(struct harness *harness, struct history *history, int count,
                           int64_t pause_ms)
{
    for (int i = 0; i < count; i++) {
        CHECK(history_append(history, 300) == NULL);
        harness_wait(harness, pause_ms * NS_PER_MS);
    }
}

/* Until a swap that follows an earlier one is committed, and its draft not yet renamed. */
static void run_into_a_swap(struct harness *harness, struct history *history)
{
    const struct media *media = &harness->machine.media;
    const char *name;
    int folder, before = media_find(media, "/a/c-0/compaction.state", &folder, &name);

    CHECK(before >= 0);
    history->config.min_compaction_lag_ms = 0;
    history_reconfigure(history, history->config);
    while (media_find(media, "/a/c-0/compaction.state", &folder, &name) == before)
        machine_step(&harness->machine, INT64_MAX);
    CHECK(media_count_names(media, ".cleaning") > 0);
}

/*
 * One log has sealed segments, a recovery point and more in the journal. One is new, and one is
 * being compacted.
 */
static void make_crashed_disk(void)
{
    struct rng rng = {1};
    struct harness harness;

    logger_set_level(LOGGER_SILENT);
    for (int i = 0; i < LOGS; i++)
        logs[i] = (struct history){{{{i + 1}}}, {(char)('a' + i)}, history_config(2 * KIB, 500)};
    logs[2].config.cleanup_policy = CLEANUP_COMPACT;
    logs[2].keyed.key_count = 8;
    media_init(&crashed);
    CHECK(start(&harness, &rng, crashed));
    append_batches(&harness, &logs[2], BATCHES, 1000);
    logs[2].config.min_compaction_lag_ms = INT64_MAX;
    history_reconfigure(&logs[2], logs[2].config);
    append_batches(&harness, &logs[2], 2 * BATCHES, 100);
    append_batches(&harness, &logs[0], BATCHES, 1000);
    append_batches(&harness, &logs[0], 2, 50);
    append_batches(&harness, &logs[1], 3, 50);
    run_into_a_swap(&harness, &logs[2]);
    machine_crash(&harness.machine);
    crashed = harness_stop(&harness);
    for (int folder = 0; folder < (int)crashed.nodes.count; folder++)
        VECTOR_EACH(name, &crashed.nodes.items[folder]->names)
            if (!crashed.nodes.items[name->node]->is_folder && strcmp(name->text, "reserve") != 0)
                VECTOR_PUSH(&files, (struct file){folder, name->node, name->text});
}

/* So that edits get past the checksums, to the code that believes what they cover. */
static void fix_checksums(const char *name, uint8_t *bytes, int64_t size)
{
    struct frame_header frame;

    if ((strncmp(name, "checkpoint", 10) == 0 || strcmp(name, "compaction.state") == 0) &&
        size >= 4)
        store_i32(bytes + size - 4, (int32_t)checksum_extend(0, slice_of(bytes, size - 4)));
    for (int64_t at = 0; strncmp(name, "journal", 7) == 0 && at + DISK_BLOCK_BYTES <= size;
         at += DISK_BLOCK_BYTES)
        if ((frame_read_header(bytes + at, &frame) || frame.run_id != 0) &&
            at + FRAME_HEADER_BYTES + frame.entries_bytes <= size)
            frame_seal(bytes + at, frame);
    for (int64_t at = 0, step; strstr(name, ".log") != NULL && at + BATCH_HEADER_BYTES <= size;
         at += step) {
        step = batch_header_read(bytes + at).size_bytes;
        if (step < BATCH_HEADER_BYTES || step > size - at)
            break;
        batch_seal(bytes + at, step);
    }
}

static void write_edit(struct media *media, const struct file *file, struct slice bytes,
                       int64_t position, bool fix)
{
    struct inode *node = media->nodes.items[file->node];
    struct buffer *whole = buffer_create(MAX(node->content.size, position + (int64_t)bytes.size));

    memset(whole->data, 0, whole->capacity);
    content_read(&node->content, whole->data, node->content.size, 0);
    memcpy(whole->data + position, bytes.data, bytes.size);
    if (fix)
        fix_checksums(file->name, whole->data, (int64_t)whole->capacity);
    media_change(media, node, (struct change){CHANGE_WRITE, 0, whole});
}

static void apply_edits(struct media *media, struct slice input, bool fix)
{
    for (int left = MAX_EDITS; left > 0 && input.size >= EDIT_HEADER_BYTES; left--) {
        const struct file *file = &files.items[input.data[0] % files.count];
        struct inode *node = media->nodes.items[file->node];
        enum edit_kind kind = input.data[1] % EDIT_KINDS;
        int64_t position = (uint16_t)load_i16(input.data + 2) % (node->content.size + 1);
        struct slice bytes = slice_of(input.data + EDIT_HEADER_BYTES,
                                      MIN(input.data[4], input.size - EDIT_HEADER_BYTES));

        if (kind == EDIT_WRITE)
            write_edit(media, file, bytes, position, fix);
        else if (kind == EDIT_TRUNCATE)
            media_change(media, node, (struct change){CHANGE_TRUNCATE, position});
        else if (node->links > 0)
            media_rename(media, file->folder, file->name, NULL);
        input = slice_skip(input, EDIT_HEADER_BYTES + bytes.size);
    }
}

/* Whatever is served has a good checksum, and holds or follows the offset asked for. */
static void read_log(struct harness *harness, struct log *log)
{
    struct log_offsets offsets = log_offsets(log);
    byte_vector got = {0};

    CHECK(offsets.start >= 0 && offsets.start <= offsets.durable && offsets.durable == offsets.end);
    for (int64_t offset = offsets.start; offset < offsets.end;
         offset += 1 + (offsets.end - offsets.start) / MAX_READS) {
        got.count = 0;
        if (log_backlog(log, offset, 1, ISOLATION_HIGH_WATERMARK).readable_bytes == 0 ||
            harness_read(harness, log, (struct log_read){offset, 1, true}, &got) != READ_OK)
            continue;

        struct batch_header batch = batch_header_read(got.items);

        CHECK(batch_checksum_matches(packed(&got)) && batch_last_offset(&batch) >= offset);
    }
    harness_search(harness, log, (struct log_search){150});
    harness_search(harness, log, (struct log_search){.largest = true});
    VECTOR_FREE(&got);
}

void fuzz_run(struct slice input)
{
    struct rng rng = {2};
    int64_t ends[LOGS];
    struct harness harness;

    if (files.count == 0)
        make_crashed_disk();

    struct media media = media_copy(&crashed);

    if (input.size > 0)
        apply_edits(&media, slice_skip(input, 1), input.data[0] & FLAG_FIX_CHECKSUMS);

    bool started = start(&harness, &rng, media);

    for (int i = 0; i < LOGS && started; i++) {
        ends[i] = log_is_offline(logs[i].log) ? -1 : log_offsets(logs[i].log).end;
        CHECK(input.size > EDIT_HEADER_BYTES ||
              ends[i] == VECTOR_LAST(&logs[i].batches).end_offset);
        if (ends[i] >= 0)
            read_log(&harness, logs[i].log);
    }
    if (started)
        harness_wait(&harness, CLEANING_MS * NS_PER_MS);
    media = harness_stop(&harness);
    /* What one start kept, the next keeps too. */
    if (started) {
        CHECK(start(&harness, &rng, media));
        for (int i = 0; i < LOGS; i++)
            CHECK(ends[i] < 0 ||
                  (!log_is_offline(logs[i].log) && log_offsets(logs[i].log).end == ends[i]));
        media = harness_stop(&harness);
    }
    media_free(&media);
}

void fuzz_make_seeds(void)
{
    if (files.count == 0)
        make_crashed_disk();
    fuzz_add_seed(slice_of("", 1));
    for (size_t file = 0; file < files.count; file++)
        for (int kind = 0; kind < 2 * EDIT_KINDS; kind++)
            fuzz_add_seed(slice_of(
                (uint8_t[]){kind / EDIT_KINDS, file, kind % EDIT_KINDS, 0, 60, 1, 0x55}, 7));
}
