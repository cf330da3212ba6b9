/*
 * Contents are lists of 4 KiB blocks that are copied on write, so a snapshot of the media is cheap.
 */
#include "media.h"

#include "millrace/io/disk.h"

enum { BLOCK = DISK_BLOCK_BYTES, SECTOR = 512 };

static void content_resize(struct content *content, int64_t size)
{
    while ((int64_t)content->blocks.count > howmany(size, BLOCK))
        buffer_release(content->blocks.items[--content->blocks.count]);
    while ((int64_t)content->blocks.count < howmany(size, BLOCK))
        VECTOR_PUSH(&content->blocks, NULL);
    content->size = size;
}

static void content_free(struct content *content)
{
    content_resize(content, 0);
    VECTOR_FREE(&content->blocks);
}

static struct content content_copy(const struct content *content)
{
    struct content copy = {.size = content->size};

    VECTOR_EACH(block, &content->blocks)
        VECTOR_PUSH(&copy.blocks, *block ? buffer_hold(*block) : NULL);
    return copy;
}

int64_t content_read(const struct content *content, uint8_t *bytes, int64_t size, int64_t position)
{
    int64_t end = MIN(position + size, content->size);

    for (int64_t at = position, step; at < end; at += step) {
        const struct buffer *block = content->blocks.items[at / BLOCK];

        step = MIN(end, block_floor(at) + BLOCK) - at;
        if (block != NULL)
            memcpy(bytes + (at - position), block->data + at % BLOCK, step);
        else
            memset(bytes + (at - position), 0, step);
    }
    return MAX(end - position, 0);
}

static uint8_t *own_block(struct content *content, int64_t position)
{
    struct buffer **block = &content->blocks.items[position / BLOCK];

    if (*block == NULL || atomic_load(&(*block)->references) > 1) {
        struct buffer *copy = buffer_create(BLOCK);

        if (*block != NULL)
            memcpy(copy->data, (*block)->data, BLOCK);
        else
            memset(copy->data, 0, BLOCK);
        buffer_release(*block);
        *block = copy;
    }
    return (*block)->data;
}

static void content_write(struct content *content, const uint8_t *bytes, int64_t size,
                          int64_t position)
{
    content_resize(content, MAX(content->size, position + size));
    for (int64_t at = position, step; at < position + size; at += step) {
        step = MIN(position + size, block_floor(at) + BLOCK) - at;
        memcpy(own_block(content, at) + at % BLOCK, bytes + (at - position), step);
    }
}

static void apply(struct content *content, const struct change *change)
{
    int64_t size = change->position;

    if (change->kind == CHANGE_WRITE) {
        content_write(content, change->bytes->data, (int64_t)change->bytes->capacity,
                      change->position);
        return;
    }
    content_resize(content, change->kind == CHANGE_ALLOCATE ? MAX(content->size, size) : size);
    if (change->kind == CHANGE_TRUNCATE && size % BLOCK != 0)
        memset(own_block(content, size) + size % BLOCK, 0, BLOCK - size % BLOCK);
}

/* A torn write: some sectors keep their old bytes, and some get garbage. */
static void apply_torn(struct content *content, const struct change *change, struct rng *rng)
{
    int64_t size = (int64_t)change->bytes->capacity, chances = rng_scaled(rng, 2, 200);

    for (int64_t at = 0; at < size; at += SECTOR) {
        uint8_t sector[SECTOR];
        int64_t step = MIN(size - at, SECTOR);

        memcpy(sector, change->bytes->data + at, step);
        if (rng_one_in(rng, at == 0 ? 2 : chances))
            rng_fill(rng, sector, step);
        if (!rng_one_in(rng, chances))
            content_write(content, sector, step, change->position + at);
    }
}

static void changes_drop_first(change_vector *changes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_release(changes->items[i].bytes);
    VECTOR_DROP_FIRST(changes, count);
}

static change_vector changes_copy(const change_vector *changes)
{
    change_vector copy = {0};

    VECTOR_EACH(change, changes) {
        VECTOR_PUSH(&copy, *change);
        if (change->bytes != NULL)
            buffer_hold(change->bytes);
    }
    return copy;
}

static int64_t space_of(const struct inode *node)
{
    return node->links > 0 ? block_ceiling(node->content.size) : 0;
}

void media_change(struct media *media, struct inode *file, struct change change)
{
    media->used_bytes -= space_of(file);
    change.sequence = ++media->sequence;
    apply(&file->content, &change);
    VECTOR_PUSH(&file->changes, change);
    media->used_bytes += space_of(file);
}

void media_apply_orphaned_writes(struct media *media, struct inode *file)
{
    VECTOR_EACH(change, &file->orphaned_writes)
        media_change(media, file, *change);
    file->orphaned_writes.count = 0;
}

/* Sets what reads see to the durable content with the remaining changes. */
static void rebuild_content(struct media *media, struct inode *file)
{
    media->used_bytes -= space_of(file);
    content_free(&file->content);
    file->content = content_copy(&file->durable_content);
    VECTOR_EACH(change, &file->changes)
        apply(&file->content, change);
    media->used_bytes += space_of(file);
}

void media_flush_latest(struct media *media, struct inode *file, bool lose)
{
    struct change latest = file->changes.items[--file->changes.count];

    if (!lose)
        apply(&file->durable_content, &latest);
    buffer_release(latest.bytes);
    if (lose || file->changes.count == 0)
        rebuild_content(media, file);
}

void media_flush(struct media *media, struct inode *file, int64_t sequence, bool lose)
{
    size_t count = FIRST_WHERE(i, file->changes.count, file->changes.items[i].sequence > sequence);

    for (size_t i = 0; i < count && !lose; i++)
        apply(&file->durable_content, &file->changes.items[i]);
    changes_drop_first(&file->changes, count);
    if (lose || file->changes.count == 0)
        rebuild_content(media, file);
}

static struct name *find_name(const name_vector *names, struct slice text)
{
    VECTOR_EACH(name, names)
        if (slice_equal(slice_of_text(name->text), text))
            return name;
    return NULL;
}

static struct name name_copy(struct name name)
{
    return (struct name){.text = name.text ? memory_format("%s", name.text) : NULL,
                         .node = name.node};
}

static void apply_names(name_vector *names, const struct name_change *change)
{
    for (const struct name *name = change->names; name < change->names + 2 && name->text != NULL;
         name++) {
        struct name *old = find_name(names, slice_of_text(name->text));

        if (old != NULL) {
            free(old->text);
            *old = names->items[--names->count];
        }
        if (name->node >= 0)
            VECTOR_PUSH(names, name_copy(*name));
    }
}

static void names_free(name_vector *names)
{
    VECTOR_EACH(name, names)
        free(name->text);
    VECTOR_FREE(names);
}

static name_vector names_copy(const name_vector *names)
{
    name_vector copy = {0};

    VECTOR_EACH(name, names)
        VECTOR_PUSH(&copy, name_copy(*name));
    return copy;
}

static void forget_name_changes(struct inode *folder)
{
    VECTOR_EACH(change, &folder->name_changes) {
        free(change->names[0].text);
        free(change->names[1].text);
    }
    VECTOR_FREE(&folder->name_changes);
}

static void add_name_change(struct inode *folder, struct name first, struct name second)
{
    VECTOR_PUSH(&folder->name_changes,
                (struct name_change){.names = {name_copy(first), name_copy(second)}});
}

void media_sync_folder(struct inode *folder)
{
    VECTOR_EACH(change, &folder->name_changes)
        apply_names(&folder->durable_names, change);
    forget_name_changes(folder);
}

int media_find(const struct media *media, const char *path, int *folder, const char **name)
{
    int node = 0;

    *folder = -1;
    *name = "";
    while (*(path += strspn(path, "/")) != '\0') {
        size_t length = strcspn(path, "/");

        *folder = node >= 0 && media->nodes.items[node]->is_folder ? node : -1;
        *name = path;

        const struct name *found =
            *folder >= 0 ? find_name(&media->nodes.items[node]->names, slice_of(path, length))
                         : NULL;

        node = found ? found->node : -1;
        path += length;
    }
    return node;
}

int media_count_names(const struct media *media, const char *suffix)
{
    int count = 0;

    VECTOR_EACH(node, &media->nodes)
        VECTOR_EACH(name, &(*node)->names)
            count += strlen(name->text) >= strlen(suffix) &&
                     strcmp(name->text + strlen(name->text) - strlen(suffix), suffix) == 0;
    return count;
}

static int add_node(struct media *media, bool is_folder)
{
    VECTOR_PUSH(&media->nodes, NEW(struct inode));
    VECTOR_LAST(&media->nodes)->is_folder = is_folder;
    VECTOR_LAST(&media->nodes)->links = 1;
    return (int)media->nodes.count - 1;
}

static void change_names(struct inode *folder, struct name first, struct name second)
{
    add_name_change(folder, first, second);
    apply_names(&folder->names, &VECTOR_LAST(&folder->name_changes));
}

int media_create(struct media *media, int folder, const char *name, bool is_folder)
{
    int node = add_node(media, is_folder);

    change_names(media->nodes.items[folder], (struct name){.text = (char *)name, .node = node},
                 (struct name){0});
    return node;
}

void media_rename(struct media *media, int folder, const char *from, const char *to)
{
    struct inode *parent = media->nodes.items[folder];
    const struct name *lost = find_name(&parent->names, slice_of_text(to ? to : from));

    if (lost != NULL) {
        media->used_bytes -= space_of(media->nodes.items[lost->node]);
        media->nodes.items[lost->node]->links = 0;
    }
    change_names(parent, (struct name){.text = (char *)from, .node = -1},
                 (struct name){.text = (char *)to,
                               .node = find_name(&parent->names, slice_of_text(from))->node});
}

static void lose_file_changes(struct inode *file, struct rng *rng)
{
    change_vector *changes = &file->changes;

    while (changes->count > 0) {
        size_t chosen = rng_between(rng, 0, (int64_t)changes->count - 1);
        struct change change = changes->items[chosen];

        changes->items[chosen] = changes->items[--changes->count];
        if (change.kind == CHANGE_WRITE && rng_one_in(rng, 3))
            apply_torn(&file->durable_content, &change, rng);
        else if (rng_one_in(rng, 2))
            apply(&file->durable_content, &change);
        buffer_release(change.bytes);
    }
    content_free(&file->content);
    file->content = content_copy(&file->durable_content);
}

static void lose_name_changes(struct inode *folder, struct rng *rng)
{
    VECTOR_EACH(change, &folder->name_changes)
        if (rng_one_in(rng, 2))
            apply_names(&folder->durable_names, change);
    forget_name_changes(folder);
    names_free(&folder->names);
    folder->names = names_copy(&folder->durable_names);
}

/* Recounts the space in use, by walking the files that can still be reached from the root. */
static void count_space(struct media *media)
{
    VECTOR(struct inode *) reached = {0};

    VECTOR_EACH(node, &media->nodes)
        (*node)->links = 0;
    media->used_bytes = 0;
    VECTOR_PUSH(&reached, media->nodes.items[0]);
    while (reached.count > 0) {
        struct inode *node = reached.items[--reached.count];

        node->links = 1;
        media->used_bytes += space_of(node);
        VECTOR_EACH(name, &node->names)
            VECTOR_PUSH(&reached, media->nodes.items[name->node]);
    }
    VECTOR_FREE(&reached);
}

void media_lose_power(struct media *media, struct rng *rng)
{
    VECTOR_EACH(node, &media->nodes) {
        media_apply_orphaned_writes(media, *node);
        lose_file_changes(*node, rng);
        lose_name_changes(*node, rng);
    }
    count_space(media);
}

static struct inode *node_copy(const struct inode *node)
{
    struct inode *copy = NEW(struct inode);

    *copy = (struct inode){
        .is_folder = node->is_folder,
        .links = node->links,
        .modified_ms = node->modified_ms,
        .content = content_copy(&node->content),
        .durable_content = content_copy(&node->durable_content),
        .changes = changes_copy(&node->changes),
        .orphaned_writes = changes_copy(&node->orphaned_writes),
        .names = names_copy(&node->names),
        .durable_names = names_copy(&node->durable_names),
    };
    VECTOR_EACH(change, &node->name_changes)
        add_name_change(copy, change->names[0], change->names[1]);
    return copy;
}

struct media media_copy(const struct media *media)
{
    struct media copy = {.sequence = media->sequence, .used_bytes = media->used_bytes};

    VECTOR_EACH(node, &media->nodes)
        VECTOR_PUSH(&copy.nodes, node_copy(*node));
    return copy;
}

void media_init(struct media *media)
{
    *media = (struct media){0};
    add_node(media, true);
}

void media_free(struct media *media)
{
    VECTOR_EACH(each, &media->nodes) {
        struct inode *node = *each;

        content_free(&node->content);
        content_free(&node->durable_content);
        changes_drop_first(&node->changes, node->changes.count);
        changes_drop_first(&node->orphaned_writes, node->orphaned_writes.count);
        VECTOR_FREE(&node->changes);
        VECTOR_FREE(&node->orphaned_writes);
        names_free(&node->names);
        names_free(&node->durable_names);
        forget_name_changes(node);
        free(node);
    }
    VECTOR_FREE(&media->nodes);
}
