/*
 * A page's first part, about the broker as a whole, is small, and is turned into text once.
 * Each scrape writes the part about topics and groups for itself, a piece at a time.
 */
#include "scrape.h"

struct metrics_page {
    struct stats_snapshot *stats;
    byte_vector broker_text; /* the metrics of the broker as a whole */
    int64_t taken_ms;
    int scrape_count; /* how many are reading it */
};

void metrics_pages_add(struct metrics_pages *pages, struct stats_snapshot *stats,
                       const struct health_report *health, int64_t now_ms)
{
    struct metrics_page *page = NEW(struct metrics_page);

    CHECK(pages->older == NULL);
    *page = (struct metrics_page){.stats = stats, .taken_ms = now_ms};
    metrics_write(stats, health, &page->broker_text);
    *pages = (struct metrics_pages){.older = pages->newer, .newer = page};
}

int64_t metrics_page_taken_ms(const struct metrics_page *page)
{
    return page->taken_ms;
}

void scrape_begin(struct scrape *scrape, const struct metrics_pages *pages)
{
    scrape->page = pages->newer;
    scrape->page->scrape_count++;
    pack_bytes(&scrape->out.text, packed(&scrape->page->broker_text));
}

size_t scrape_read(struct scrape *scrape, char *buffer, size_t size_bytes)
{
    byte_vector *text = &scrape->out.text;

    if (scrape->sent_bytes == text->count) {
        scrape->sent_bytes = text->count = 0;
        metrics_write_partitions(&scrape->out, scrape->page->stats, &scrape->cursor, size_bytes);
    }
    size_bytes = MIN(size_bytes, text->count - scrape->sent_bytes);
    memcpy(buffer, text->items + scrape->sent_bytes, size_bytes);
    scrape->sent_bytes += size_bytes;
    return size_bytes;
}

void scrape_end(struct scrape *scrape, struct metrics_pages *pages)
{
    struct metrics_page *page = scrape->page;

    VECTOR_FREE(&scrape->out.text);
    VECTOR_FREE(&scrape->out.labels);
    *scrape = (struct scrape){0};
    if (page == NULL || --page->scrape_count > 0)
        return;
    /* Whichever page is left becomes the newer one. */
    if (page == pages->newer)
        pages->newer = pages->older;
    pages->older = NULL;
    stats_snapshot_free(page->stats);
    VECTOR_FREE(&page->broker_text);
    free(page);
}
