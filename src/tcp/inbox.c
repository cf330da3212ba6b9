/*
 * What has arrived: reassembly, reading, and the window. Bytes are copied out of their frames at
 * once, so no slow reader can keep the device's memory. In order, they go straight to a reader
 * that is waiting; otherwise to pages, by position, so that tiny segments cost no more than large.
 */
#include "internal.h"

enum { INBOX_PAGE_BYTES = 16 * KIB, FIRST_CAPACITY_BYTES = UINT16_MAX, ISLANDS_MAX = 256 };

void inbox_init(struct inbox *inbox, int64_t limit_bytes)
{
    int64_t capacity = MIN(limit_bytes, FIRST_CAPACITY_BYTES);

    *inbox = (struct inbox){
        .edge = capacity, .end = NEVER, .capacity_bytes = capacity, .limit_bytes = limit_bytes};
    while (limit_bytes >> inbox->scale > UINT16_MAX)
        inbox->scale++;
}

static uint8_t *take_page(struct tcp_stack *stack)
{
    stack->held_bytes += INBOX_PAGE_BYTES;
    return stack->spare_pages.count > 0 ? stack->spare_pages.items[--stack->spare_pages.count]
                                        : memory_allocate(INBOX_PAGE_BYTES);
}

/* They stay as they are among the spares, which is what lets tcp_read lend them. */
static void drop_pages(struct tcp_connection *connection, size_t count)
{
    struct tcp_stack *stack = connection->stack;
    struct inbox *inbox = &connection->inbox;

    for (size_t i = 0; i < count; i++) {
        if (inbox->pages.items[i] == NULL)
            continue;
        stack->held_bytes -= INBOX_PAGE_BYTES;
        VECTOR_PUSH(&stack->spare_pages, inbox->pages.items[i]);
    }
    VECTOR_DROP_FIRST(&inbox->pages, count);
    inbox->pages_start += (int64_t)count * INBOX_PAGE_BYTES;
}

void inbox_trim_spares(struct tcp_stack *stack, size_t kept)
{
    while (stack->spare_pages.count > kept)
        free(stack->spare_pages.items[--stack->spare_pages.count]);
}

void inbox_clear(struct tcp_connection *connection)
{
    struct inbox *inbox = &connection->inbox;

    drop_pages(connection, inbox->pages.count);
    VECTOR_FREE(&inbox->pages);
    VECTOR_FREE(&inbox->islands);
    inbox->read = inbox->next;
    tcp_end_fill(connection);
}

/* Under pressure no window opens far, but none is taken back (RFC 9293 §3.8.6). */
static int64_t wanted_edge(const struct tcp_connection *connection)
{
    const struct tcp_stack *stack = connection->stack;
    const struct inbox *inbox = &connection->inbox;
    bool is_pressed = stack->held_bytes > stack->options.receive_budget_bytes / 2;
    int64_t capacity = MIN(inbox->capacity_bytes,
                           is_pressed ? INBOX_PAGE_BYTES : (int64_t)UINT16_MAX << inbox->scale);

    /* RFC 9293 §3.8.6.2.2: it moves by a useful amount, or not at all. */
    return inbox->read + capacity - inbox->edge >= MIN(capacity / 2, connection->sender.mss)
               ? inbox->read + capacity
               : inbox->edge;
}

/* Scaling rounds it down, and bytes up to the true edge are still taken (RFC 7323 §2.4). */
uint16_t inbox_advertise(struct tcp_connection *connection)
{
    struct inbox *inbox = &connection->inbox;

    inbox->edge = wanted_edge(connection);
    return (uint16_t)MIN((inbox->edge - inbox->next) >> inbox->scale, UINT16_MAX);
}

/* The window grows with what is read, so a connection that is never read holds little. */
static void note_read(struct tcp_connection *connection, size_t size)
{
    struct inbox *inbox = &connection->inbox;

    inbox->read += (int64_t)size;
    inbox->capacity_bytes = MIN(inbox->capacity_bytes + (int64_t)size, inbox->limit_bytes);
}

static void after_reading(struct tcp_connection *connection)
{
    struct inbox *inbox = &connection->inbox;
    int64_t edge = wanted_edge(connection);

    if (inbox->pages.count > 0)
        drop_pages(connection, inbox->read == inbox->next && inbox->islands.count == 0
                                   ? inbox->pages.count
                                   : (size_t)(inbox->read - inbox->pages_start) / INBOX_PAGE_BYTES);
    /* Only a window that would double is worth a segment of its own. */
    if (edge > inbox->edge && edge - inbox->next >= 2 * (inbox->edge - inbox->next) &&
        inbox->end == NEVER)
        output_acknowledge(connection);
}

static struct slice take_run(struct tcp_connection *connection, size_t limit)
{
    const struct inbox *inbox = &connection->inbox;
    size_t offset = inbox->read - inbox->pages_start, within = offset % INBOX_PAGE_BYTES;
    size_t size = MIN(MIN(limit, (size_t)(inbox->next - inbox->read)), INBOX_PAGE_BYTES - within);

    note_read(connection, size);
    return slice_of(inbox->pages.items[offset / INBOX_PAGE_BYTES] + within, size);
}

struct slice tcp_read(struct tcp_connection *connection)
{
    if (connection->inbox.read == connection->inbox.next)
        return (struct slice){0};

    struct slice run = take_run(connection, SIZE_MAX);

    after_reading(connection);
    return run;
}

static void fill_from_pages(struct tcp_connection *connection)
{
    struct inbox *inbox = &connection->inbox;

    while (inbox->read < inbox->next && inbox->filled_bytes < inbox->fill_capacity) {
        struct slice run = take_run(connection, inbox->fill_capacity - inbox->filled_bytes);

        memcpy(inbox->fill + inbox->filled_bytes, run.data, run.size);
        inbox->filled_bytes += run.size;
    }
    after_reading(connection);
}

void tcp_fill(struct tcp_connection *connection, uint8_t *into, size_t capacity)
{
    CHECK(connection->inbox.fill == NULL);
    connection->inbox.fill = into;
    connection->inbox.fill_capacity = capacity;
    fill_from_pages(connection);
}

size_t tcp_filled_bytes(const struct tcp_connection *connection)
{
    return connection->inbox.filled_bytes;
}

size_t tcp_end_fill(struct tcp_connection *connection)
{
    struct inbox *inbox = &connection->inbox;
    size_t size = inbox->filled_bytes;

    inbox->fill = NULL;
    inbox->fill_capacity = inbox->filled_bytes = 0;
    return size;
}

static void copy_to_pages(struct tcp_connection *connection, int64_t start, struct payload payload)
{
    struct inbox *inbox = &connection->inbox;

    if (inbox->pages.count == 0)
        inbox->pages_start = inbox->read;
    for (size_t offset = start - inbox->pages_start, size; payload.size_bytes > 0; offset += size) {
        size_t index = offset / INBOX_PAGE_BYTES, within = offset % INBOX_PAGE_BYTES;

        while (inbox->pages.count <= index)
            VECTOR_PUSH(&inbox->pages, NULL);
        if (inbox->pages.items[index] == NULL)
            inbox->pages.items[index] = take_page(connection->stack);
        size = MIN(payload.size_bytes, INBOX_PAGE_BYTES - within);
        payload_copy(&payload, inbox->pages.items[index] + within, size);
    }
}

/* Joins the range with the islands that it touches. False if it would be one too many. */
static bool add_island(struct inbox *inbox, struct range range)
{
    size_t count = inbox->islands.count;
    size_t first = FIRST_WHERE(i, count, inbox->islands.items[i].range.end >= range.start);
    size_t after = FIRST_WHERE(i, count, inbox->islands.items[i].range.start > range.end);

    if (first == after && count == ISLANDS_MAX)
        return false;

    struct island *islands = VECTOR_RESERVE(&inbox->islands, 1);

    if (first < after) {
        /* RFC 2883 §4 */
        if (islands[first].range.start <= range.start && range.end <= islands[first].range.end)
            inbox->duplicate = range;
        range.start = MIN(range.start, islands[first].range.start);
        range.end = MAX(range.end, islands[after - 1].range.end);
    }
    memmove(islands + first + 1, islands + after, (count - after) * sizeof(*islands));
    islands[first] = (struct island){range, ++inbox->stamps};
    inbox->islands.count = count + 1 - (after - first);
    return true;
}

static void reach_islands(struct inbox *inbox)
{
    size_t reached = 0;

    for (;
         reached < inbox->islands.count && inbox->islands.items[reached].range.start <= inbox->next;
         reached++)
        inbox->next = MAX(inbox->next, inbox->islands.items[reached].range.end);
    VECTOR_DROP_FIRST(&inbox->islands, reached);
}

bool inbox_store(struct tcp_connection *connection, int64_t start, struct payload payload)
{
    const struct tcp_stack *stack = connection->stack;
    struct inbox *inbox = &connection->inbox;
    int64_t end = start + (int64_t)payload.size_bytes;
    size_t direct = 0;

    /* What the reader needs next is always taken, or a full budget could never be emptied. */
    if (start > inbox->read && stack->held_bytes >= stack->options.receive_budget_bytes)
        return false;
    if (start > inbox->next && !add_island(inbox, (struct range){start, end}))
        return false;
    if (start == inbox->read && inbox->fill != NULL) {
        direct = MIN(payload.size_bytes, inbox->fill_capacity - inbox->filled_bytes);
        payload_copy(&payload, inbox->fill + inbox->filled_bytes, direct);
        inbox->filled_bytes += direct;
        note_read(connection, direct);
    }
    if (payload.size_bytes > 0)
        copy_to_pages(connection, start + (int64_t)direct, payload);
    if (start > inbox->next)
        return true;
    inbox->next = end;
    reach_islands(inbox);
    if (inbox->fill != NULL && inbox->pages.count > 0)
        fill_from_pages(connection);
    return true;
}

static void add_sack(const struct tcp_connection *connection, struct segment *segment,
                     struct range range)
{
    segment->sacks[segment->sack_count].start = connection->receive_base + (uint32_t)range.start;
    segment->sacks[segment->sack_count++].end = connection->receive_base + (uint32_t)range.end;
}

/* RFC 2018 §4: the latest first. RFC 2883 §4: a duplicate comes before them, once. */
void inbox_list_sacks(struct tcp_connection *connection, struct segment *segment)
{
    struct inbox *inbox = &connection->inbox;
    int limit = SACKS_MAX - segment->has_timestamps;

    if (inbox->duplicate.end > inbox->duplicate.start)
        add_sack(connection, segment, inbox->duplicate);
    inbox->duplicate = (struct range){0};
    for (int64_t below = INT64_MAX; segment->sack_count < limit;) {
        const struct island *latest = NULL;

        VECTOR_EACH(island, &inbox->islands)
            if (island->stamp < below && (latest == NULL || island->stamp > latest->stamp))
                latest = island;
        if (latest == NULL)
            return;
        add_sack(connection, segment, latest->range);
        below = latest->stamp;
    }
}
