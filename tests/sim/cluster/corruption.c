/* Flips one bit of a sealed segment on a broker's disk, without the broker's knowledge. */
#include "millrace/broker/partition.h"
#include "storage/files.h"
#include "storage/internal.h"
#include "world.h"

static void flip(struct world *world, struct media *media, const struct segment *segment)
{
    struct path path = segment_path(segment->log->path, segment->summary.base_offset, "log");
    const char *name;
    int folder, number = media_find(media, path.text, &folder, &name);
    struct inode *file = media->nodes.items[number];
    struct buffer *byte = buffer_create(1);
    /* Often choose the first batch's header, since the checksum does not cover all of it. */
    int64_t position = rng_between(&world->rng, 0,
                                   rng_one_in(&world->rng, 4) ? BATCH_HEADER_BYTES - 1
                                                              : segment->summary.size_bytes - 1);

    CHECK(content_read(&file->content, byte->data, 1, position) == 1);
    byte->data[0] ^= 1 << rng_between(&world->rng, 0, 7);
    media_change(media, file,
                 (struct change){.kind = CHANGE_WRITE, .position = position, .bytes = byte});
    media_flush(media, file, media->sequence, false);
    world_note(world, "a bit flips at byte %" PRId64 " of %s", position, path.text);
    world->has_flipped_bit = true;
    tally.flipped_bits++;
}

void corruption_flip_bit(struct world *world, int node)
{
    const struct partition *partition = host_partition(world, node, 0);

    if (partition == NULL || log_is_frozen(partition->log) || partition->log->swapping)
        return;

    const struct log *log = partition->log;
    const struct segment *segment =
        log->segments.items[rng_between(&world->rng, 0, (int64_t)log->segments.count - 1)];

    if (segment->sealed && segment->summary.size_bytes > 0 &&
        segment->summary.end_offset <= partition->high_watermark) {
        world_note(world, "on broker %d:", node + 1);
        flip(world, &world->hosts[node].process->machine.media, segment);
    }
}
