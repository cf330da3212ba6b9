/* Snapshots, and the scrapes that read them. It runs on the HTTP server's thread. */
#include "scrape.h"

struct snapshot {
    struct stats_snapshot *stats;
    byte_vector first_text; /* the metrics of the broker as a whole */
    int64_t taken_ms;
    int scrape_count;
};

void snapshots_add(struct snapshots *snapshots, struct stats_snapshot *stats,
                   const struct health_report *health, int64_t now_ms)
{
    struct snapshot *snapshot = NEW(struct snapshot);

    CHECK(snapshots->older == NULL);
    *snapshot = (struct snapshot){.stats = stats, .taken_ms = now_ms};
    metrics_write(stats, health, &snapshot->first_text);
    *snapshots = (struct snapshots){.older = snapshots->newer, .newer = snapshot};
}

int64_t snapshot_taken_ms(const struct snapshot *snapshot)
{
    return snapshot->taken_ms;
}

void scrape_begin(struct scrape *scrape, const struct snapshots *snapshots)
{
    scrape->snapshot = snapshots->newer;
    scrape->snapshot->scrape_count++;
    pack_bytes(&scrape->out.text, packed(&scrape->snapshot->first_text));
}

size_t scrape_read(struct scrape *scrape, char *buffer, size_t size_bytes)
{
    byte_vector *text = &scrape->out.text;

    if (scrape->sent_bytes == text->count) {
        scrape->sent_bytes = text->count = 0;
        metrics_write_partitions(&scrape->out, scrape->snapshot->stats, &scrape->cursor,
                                 size_bytes);
    }
    size_bytes = MIN(size_bytes, text->count - scrape->sent_bytes);
    memcpy(buffer, text->items + scrape->sent_bytes, size_bytes);
    scrape->sent_bytes += size_bytes;
    return size_bytes;
}

void scrape_end(struct scrape *scrape, struct snapshots *snapshots)
{
    struct snapshot *snapshot = scrape->snapshot;

    VECTOR_FREE(&scrape->out.text);
    VECTOR_FREE(&scrape->out.labels);
    *scrape = (struct scrape){0};
    if (snapshot == NULL || --snapshot->scrape_count > 0)
        return;
    if (snapshot == snapshots->newer)
        snapshots->newer = snapshots->older;
    snapshots->older = NULL;
    stats_snapshot_free(snapshot->stats);
    VECTOR_FREE(&snapshot->first_text);
    free(snapshot);
}
