/*
 * Uncached lookups in a real segment of 1 KiB batches, from its index files to the batch, in logs
 * that grow tenfold. The files are in the page cache, so this is the lookup's own cost.
 */
#include "millrace/kernel/thread.h"
#include "millrace/record/builder.h"
#include "shim.h"
#include "storage/files.h"
#include "storage/read/lookup.h"

#include <stdio.h>

enum { VALUE_BYTES = 950, INDEX_INTERVAL_BYTES = 4096, STRIDE = 7919 };

struct fixture {
    struct kernel_thread *thread;
    struct disk *disk;
    char path[32];
    struct segment_view view;
};

static void write_batches(struct fixture *fixture, int file, int64_t count)
{
    static const uint8_t value[VALUE_BYTES];
    struct segment_view *view = &fixture->view;
    struct batch_builder builder = {0};
    byte_vector bytes = {0};

    for (int64_t offset = 0; offset < count; offset++, bytes.count = 0) {
        batch_builder_add(&builder,
                          &(struct new_record){offset, .value = slice_of(value, sizeof(value))});
        batch_builder_finish(&builder, CODEC_NONE, BATCH_NO_PRODUCER, &bytes);
        batch_assign(bytes.items, offset, 0);
        CHECK(fixture->disk->write(fixture->disk, file, bytes.items, (int64_t)bytes.count,
                                   view->summary.size_bytes) == 0);

        struct batch_header batch = batch_header_read(bytes.items);
        struct index_entries entries = summary_add(&view->summary, &batch, 0);

        index_add(view->indexes, &entries);
    }
    batch_builder_free(&builder);
    VECTOR_FREE(&bytes);
}

static void set_up(struct fixture *fixture, int64_t batches)
{
    struct segment_view *view = &fixture->view;
    struct error error;

    *fixture =
        (struct fixture){kernel_thread_create(&(struct thread_options){.name = "index"}, &error),
                         .path = P_tmpdir "/millrace-index-XXXXXX"};
    CHECK(fixture->thread != NULL && mkdtemp(fixture->path) != NULL);
    fixture->disk = loop_io(kernel_thread_loop(fixture->thread))->disk;
    *view = (struct segment_view){fixture->path, summary_empty(0, INDEX_INTERVAL_BYTES),
                                  .sealed = true, .indexes_checked = true};
    /* Every batch is of leader epoch 0, which a read checks. */
    VECTOR_PUSH(&view->epochs, (struct epoch_start){0});

    int file = fixture->disk->open(fixture->disk, segment_path(fixture->path, 0, "log").text,
                                   DISK_WRITE | DISK_CREATE);

    write_batches(fixture, file, batches);
    fixture->disk->close(fixture->disk, file);
    view->file_bytes = view->durable_bytes = view->summary.size_bytes;
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        CHECK(index_write(&view->indexes[kind], fixture->disk,
                          segment_path(fixture->path, 0, index_extensions[kind]).text));
        index_mark_written(&view->indexes[kind], &view->indexes[kind]);
    }
}

static void tear_down(struct fixture *fixture)
{
    struct error error;

    CHECK(partition_folder_remove(fixture->disk, fixture->path, &error));
    VECTOR_FREE(&fixture->view.epochs);
    kernel_thread_destroy(fixture->thread);
}

static void by_offset(struct micro *micro, int64_t batches)
{
    struct fixture fixture;

    set_up(&fixture, batches);
    for (int64_t left = micro_start(micro); left > 0; left--) {
        struct log_read read = {left * STRIDE % batches, 1, true};

        lookup_read(&fixture.view, fixture.disk, read.offset, &read);
        CHECK(read.status == READ_OK);
        log_bytes_release(&read.bytes, fixture.disk);
    }
    micro_stop(micro, (struct micro_work){.items = 1});
    tear_down(&fixture);
}

static void by_time(struct micro *micro, int64_t batches)
{
    struct fixture fixture;

    set_up(&fixture, batches);
    for (int64_t left = micro_start(micro); left > 0; left--) {
        struct log_search search = {left * STRIDE % batches};

        lookup_time(&fixture.view, fixture.disk, -1, &search);
        CHECK(search.found_offset == search.timestamp);
    }
    micro_stop(micro, (struct micro_work){.items = 1});
    tear_down(&fixture);
}

MICRO("index/offset/2MB", by_offset, 2000)
MICRO("index/offset/20MB", by_offset, 20000)
MICRO("index/offset/200MB", by_offset, 200000)
MICRO("index/time/2MB", by_time, 2000)
MICRO("index/time/20MB", by_time, 20000)
MICRO("index/time/200MB", by_time, 200000)
