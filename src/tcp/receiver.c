/*
 * The receive buffer: reassembly, reading, and the advertised window.
 *
 * Bytes are copied out of their frame at once, so a slow reader never holds the device's memory. If
 * they are in order and the user has called tcp_fill, they go straight to the user's memory.
 * Otherwise they go into pages, at their position in the stream, so many tiny segments take no more
 * memory than one large one.
 */
#include "internal.h"

enum { BUFFER_PAGE_BYTES = 16 * KIB, FIRST_CAPACITY_BYTES = UINT16_MAX, BLOCKS_MAX = 256 };

void receiver_init(struct tcp_receiver *receiver, int64_t limit_bytes)
{
    int64_t capacity = MIN(limit_bytes, FIRST_CAPACITY_BYTES);

    *receiver = (struct tcp_receiver){.right_edge = capacity,
                                      .fin = NEVER,
                                      .capacity_bytes = capacity,
                                      .limit_bytes = limit_bytes};
    while (limit_bytes >> receiver->scale > UINT16_MAX)
        receiver->scale++;
}

static uint8_t *take_page(struct tcp_stack *stack)
{
    stack->held_bytes += BUFFER_PAGE_BYTES;
    return stack->spare_pages.count > 0 ? stack->spare_pages.items[--stack->spare_pages.count]
                                        : memory_allocate(BUFFER_PAGE_BYTES);
}

/*
 * Moves the first pages to the stack's spares. Their bytes stay intact until the next frame or
 * timer run, which is why tcp_read may return a pointer into a page that it has just dropped.
 */
static void drop_pages(struct tcp_connection *connection, size_t count)
{
    struct tcp_stack *stack = connection->stack;
    struct tcp_receiver *receiver = &connection->receiver;

    for (size_t i = 0; i < count; i++) {
        if (receiver->pages.items[i] == NULL)
            continue;
        stack->held_bytes -= BUFFER_PAGE_BYTES;
        VECTOR_PUSH(&stack->spare_pages, receiver->pages.items[i]);
    }
    VECTOR_DROP_FIRST(&receiver->pages, count);
    receiver->pages_start += (int64_t)count * BUFFER_PAGE_BYTES;
}

void receiver_trim_spares(struct tcp_stack *stack, size_t kept)
{
    while (stack->spare_pages.count > kept)
        free(stack->spare_pages.items[--stack->spare_pages.count]);
}

void receiver_clear(struct tcp_connection *connection)
{
    struct tcp_receiver *receiver = &connection->receiver;

    drop_pages(connection, receiver->pages.count);
    VECTOR_FREE(&receiver->pages);
    VECTOR_FREE(&receiver->blocks);
    receiver->read = receiver->next;
    tcp_end_fill(connection);
}

/*
 * Where the window's right edge should be. Once half of the stack's receive budget is in use, a
 * window opens to one page at most. The edge never moves back (RFC 9293 §3.8.6).
 */
static int64_t wanted_edge(const struct tcp_connection *connection)
{
    const struct tcp_stack *stack = connection->stack;
    const struct tcp_receiver *receiver = &connection->receiver;
    bool is_short_of_memory = stack->held_bytes > stack->options.receive_budget_bytes / 2;
    int64_t capacity =
        MIN(receiver->capacity_bytes,
            is_short_of_memory ? BUFFER_PAGE_BYTES : (int64_t)UINT16_MAX << receiver->scale);

    /* RFC 9293 §3.8.6.2.2: to avoid silly windows, the edge moves far or not at all. */
    return receiver->read + capacity - receiver->right_edge >=
                   MIN(capacity / 2, connection->sender.mss)
               ? receiver->read + capacity
               : receiver->right_edge;
}

/* Scaling rounds the window down, but bytes up to the true edge are accepted (RFC 7323 §2.4). */
uint16_t receiver_advertise(struct tcp_connection *connection)
{
    struct tcp_receiver *receiver = &connection->receiver;

    receiver->right_edge = wanted_edge(connection);
    return (uint16_t)MIN((receiver->right_edge - receiver->next) >> receiver->scale, UINT16_MAX);
}

/* The window grows with what is read, so a connection that is never read holds little. */
static void note_read(struct tcp_connection *connection, size_t size)
{
    struct tcp_receiver *receiver = &connection->receiver;

    receiver->read += (int64_t)size;
    receiver->capacity_bytes = MIN(receiver->capacity_bytes + (int64_t)size, receiver->limit_bytes);
}

static void after_reading(struct tcp_connection *connection)
{
    struct tcp_receiver *receiver = &connection->receiver;
    int64_t right_edge = wanted_edge(connection);

    if (receiver->pages.count > 0)
        drop_pages(connection,
                   receiver->read == receiver->next && receiver->blocks.count == 0
                       ? receiver->pages.count
                       : (size_t)(receiver->read - receiver->pages_start) / BUFFER_PAGE_BYTES);
    /* Send a window update only if it would at least double the window. */
    if (right_edge > receiver->right_edge &&
        right_edge - receiver->next >= 2 * (receiver->right_edge - receiver->next) &&
        receiver->fin == NEVER)
        output_acknowledge(connection);
}

static struct slice take_run(struct tcp_connection *connection, size_t limit)
{
    const struct tcp_receiver *receiver = &connection->receiver;
    size_t offset = receiver->read - receiver->pages_start, within = offset % BUFFER_PAGE_BYTES;
    size_t size =
        MIN(MIN(limit, (size_t)(receiver->next - receiver->read)), BUFFER_PAGE_BYTES - within);

    note_read(connection, size);
    return slice_of(receiver->pages.items[offset / BUFFER_PAGE_BYTES] + within, size);
}

struct slice tcp_read(struct tcp_connection *connection)
{
    if (connection->receiver.read == connection->receiver.next)
        return (struct slice){0};

    struct slice run = take_run(connection, SIZE_MAX);

    after_reading(connection);
    return run;
}

static void fill_from_pages(struct tcp_connection *connection)
{
    struct tcp_receiver *receiver = &connection->receiver;

    while (receiver->read < receiver->next && receiver->filled_bytes < receiver->fill_capacity) {
        struct slice run = take_run(connection, receiver->fill_capacity - receiver->filled_bytes);

        memcpy(receiver->fill + receiver->filled_bytes, run.data, run.size);
        receiver->filled_bytes += run.size;
    }
    after_reading(connection);
}

void tcp_fill(struct tcp_connection *connection, uint8_t *into, size_t capacity)
{
    CHECK(connection->receiver.fill == NULL);
    connection->receiver.fill = into;
    connection->receiver.fill_capacity = capacity;
    fill_from_pages(connection);
}

size_t tcp_filled_bytes(const struct tcp_connection *connection)
{
    return connection->receiver.filled_bytes;
}

size_t tcp_end_fill(struct tcp_connection *connection)
{
    struct tcp_receiver *receiver = &connection->receiver;
    size_t size = receiver->filled_bytes;

    receiver->fill = NULL;
    receiver->fill_capacity = receiver->filled_bytes = 0;
    return size;
}

static void copy_to_pages(struct tcp_connection *connection, int64_t start, struct payload payload)
{
    struct tcp_receiver *receiver = &connection->receiver;

    if (receiver->pages.count == 0)
        receiver->pages_start = receiver->read;
    for (size_t offset = start - receiver->pages_start, size; payload.size_bytes > 0;
         offset += size) {
        size_t index = offset / BUFFER_PAGE_BYTES, within = offset % BUFFER_PAGE_BYTES;

        while (receiver->pages.count <= index)
            VECTOR_PUSH(&receiver->pages, NULL);
        if (receiver->pages.items[index] == NULL)
            receiver->pages.items[index] = take_page(connection->stack);
        size = MIN(payload.size_bytes, BUFFER_PAGE_BYTES - within);
        payload_copy(&payload, receiver->pages.items[index] + within, size);
    }
}

/*
 * Records out-of-order bytes, merged with the blocks that they touch. False if there are too many.
 */
static bool add_block(struct tcp_receiver *receiver, struct tcp_range range)
{
    size_t count = receiver->blocks.count;
    size_t first = FIRST_WHERE(i, count, receiver->blocks.items[i].range.end >= range.start);
    size_t after = FIRST_WHERE(i, count, receiver->blocks.items[i].range.start > range.end);

    if (first == after && count == BLOCKS_MAX)
        return false;

    struct out_of_order_block *blocks = VECTOR_RESERVE(&receiver->blocks, 1);

    if (first < after) {
        /* RFC 2883 §4: bytes that had already arrived are reported in a D-SACK block. */
        if (blocks[first].range.start <= range.start && range.end <= blocks[first].range.end)
            receiver->duplicate = range;
        range.start = MIN(range.start, blocks[first].range.start);
        range.end = MAX(range.end, blocks[after - 1].range.end);
    }
    memmove(blocks + first + 1, blocks + after, (count - after) * sizeof(*blocks));
    blocks[first] = (struct out_of_order_block){.range = range, .stamp = ++receiver->stamps};
    receiver->blocks.count = count + 1 - (after - first);
    return true;
}

/* Advances `next` over the out-of-order blocks that no longer have a gap before them. */
static void absorb_blocks(struct tcp_receiver *receiver)
{
    size_t reached = 0;

    for (; reached < receiver->blocks.count &&
           receiver->blocks.items[reached].range.start <= receiver->next;
         reached++)
        receiver->next = MAX(receiver->next, receiver->blocks.items[reached].range.end);
    VECTOR_DROP_FIRST(&receiver->blocks, reached);
}

bool receiver_store(struct tcp_connection *connection, int64_t start, struct payload payload)
{
    const struct tcp_stack *stack = connection->stack;
    struct tcp_receiver *receiver = &connection->receiver;
    int64_t end = start + (int64_t)payload.size_bytes;
    size_t direct = 0;

    /*
     * The bytes that the user will read next are accepted even past the budget. Otherwise a budget
     * that is full of out-of-order bytes could never drain.
     */
    if (start > receiver->read && stack->held_bytes >= stack->options.receive_budget_bytes)
        return false;
    if (start > receiver->next && !add_block(receiver, (struct tcp_range){start, end}))
        return false;
    if (start == receiver->read && receiver->fill != NULL) {
        direct = MIN(payload.size_bytes, receiver->fill_capacity - receiver->filled_bytes);
        payload_copy(&payload, receiver->fill + receiver->filled_bytes, direct);
        receiver->filled_bytes += direct;
        note_read(connection, direct);
    }
    if (payload.size_bytes > 0)
        copy_to_pages(connection, start + (int64_t)direct, payload);
    if (start > receiver->next)
        return true;
    receiver->next = end;
    absorb_blocks(receiver);
    CHECK(receiver->read <= receiver->next && receiver->next <= receiver->right_edge);
    if (receiver->fill != NULL && receiver->pages.count > 0)
        fill_from_pages(connection);
    return true;
}

static void add_sack(const struct tcp_connection *connection, struct tcp_segment *segment,
                     struct tcp_range range)
{
    segment->sacks[segment->sack_count].start = connection->receive_base + (uint32_t)range.start;
    segment->sacks[segment->sack_count++].end = connection->receive_base + (uint32_t)range.end;
}

/* RFC 2018 §4: the most recent block goes first. RFC 2883 §4: a D-SACK block precedes all, once. */
void receiver_list_sacks(struct tcp_connection *connection, struct tcp_segment *segment)
{
    struct tcp_receiver *receiver = &connection->receiver;
    int limit = SACKS_MAX - segment->has_timestamps;

    if (receiver->duplicate.end > receiver->duplicate.start)
        add_sack(connection, segment, receiver->duplicate);
    receiver->duplicate = (struct tcp_range){0};
    for (int64_t below = INT64_MAX; segment->sack_count < limit;) {
        const struct out_of_order_block *latest = NULL;

        VECTOR_EACH(block, &receiver->blocks)
            if (block->stamp < below && (latest == NULL || block->stamp > latest->stamp))
                latest = block;
        if (latest == NULL)
            return;
        add_sack(connection, segment, latest->range);
        below = latest->stamp;
    }
}
