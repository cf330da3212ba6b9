/*
 * The contents of /metrics, and each scraper's place in them. Only the HTTP server's thread may
 * call these.
 *
 * A page is the metrics as of one stats snapshot. Scrapes share pages, of which there are two
 * at most, and turn them into text only as fast as their clients take it. So memory depends
 * neither on the length of the text nor on how slowly it is read.
 */
#pragma once

#include "exposition.h"

struct metrics_page;

/* The pages that scrapes are still reading. It is empty when it is all zeroes. */
struct metrics_pages {
    struct metrics_page *older; /* NULL unless there are two */
    struct metrics_page *newer;
};

/* One client's reading of a page. It has not begun while it is all zeroes. */
struct scrape {
    struct metrics_page *page;
    struct exposition out;
    size_t sent_bytes; /* of the text that is in `out` */
    struct metrics_cursor cursor;
};

/*
 * Makes the snapshot into the newer page, which then owns it. There must be no older page, and
 * a scrape must begin at once, since a page is freed only by its last scrape.
 */
void metrics_pages_add(struct metrics_pages *pages, struct stats_snapshot *stats,
                       const struct health_report *health, int64_t now_ms);
int64_t metrics_page_taken_ms(const struct metrics_page *page);

/* Begins to read the newer page. */
void scrape_begin(struct scrape *scrape, const struct metrics_pages *pages);
/* Copies the next part of the text, and returns its size. That is 0 only at the end. */
size_t scrape_read(struct scrape *scrape, char *buffer, size_t size_bytes);
/* The scrape need not have begun. */
void scrape_end(struct scrape *scrape, struct metrics_pages *pages);
