/*
 * The metrics page, as each scraper reads it. Only the HTTP server's thread may call these.
 *
 * Scrapes share snapshots, and turn them into text as fast as their clients take it. So memory
 * depends neither on the size of the page nor on how slowly it is read.
 */
#pragma once

#include "exposition.h"

struct snapshot;

/* The snapshots that scrapes are still reading. All zeroes is none. */
struct snapshots {
    struct snapshot *older; /* NULL unless there are two */
    struct snapshot *newer;
};

/* All zeroes is one that has not begun. */
struct scrape {
    struct snapshot *snapshot;
    struct exposition out;
    size_t sent_bytes; /* of its text */
    struct metrics_cursor cursor;
};

/*
 * Takes the census over, and makes it the newer one. There must be room, and a scrape must begin
 * on it at once.
 */
void snapshots_add(struct snapshots *snapshots, struct stats_snapshot *stats,
                   const struct health_report *health, int64_t now_ms);
int64_t snapshot_taken_ms(const struct snapshot *snapshot);

/* Begins on the newer one. */
void scrape_begin(struct scrape *scrape, const struct snapshots *snapshots);
/* Copies the next part of the page. It returns 0 only at the end. */
size_t scrape_read(struct scrape *scrape, char *buffer, size_t size_bytes);
/* It may be one that has not begun. The last scrape of a snapshot frees it. */
void scrape_end(struct scrape *scrape, struct snapshots *snapshots);
