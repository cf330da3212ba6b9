/* Applies the edits of AlterConfigs and IncrementalAlterConfigs to one layer of settings. */
#include "layers.h"
#include "millrace/base/packing.h"
#include "millrace/config/properties.h"
#include "value.h"

#include <stdlib.h>

/* DescribeConfigs could not report a longer value. */
enum { VALUE_MAX_BYTES = INT16_MAX };

struct edited_item {
    struct slice text;
    bool dropped;
};

typedef VECTOR(struct edited_item) item_vector;

static void add_items(item_vector *items, struct slice list)
{
    struct slice text;

    while (list_take_item(&list, &text))
        VECTOR_PUSH(items, (struct edited_item){.text = text});
}

static int compare_items(const void *left, const void *right)
{
    const struct edited_item *a = *(struct edited_item *const *)left,
                             *b = *(struct edited_item *const *)right;
    int order = slice_compare(a->text, b->text);

    return order ? order : (a > b) - (a < b);
}

/*
 * Marks the items to drop. Of equal items only the first is kept. Those from index `unwanted` on
 * are being subtracted, so they and all that equal them are dropped. Sorting keeps a long list from
 * taking quadratic time.
 */
static void drop_items(item_vector *items, size_t unwanted)
{
    struct edited_item **sorted = NEW_ARRAY(struct edited_item *, items->count);

    for (size_t i = 0; i < items->count; i++) {
        sorted[i] = &items->items[i];
        sorted[i]->dropped = i >= unwanted;
    }
    qsort(sorted, items->count, sizeof(struct edited_item *), compare_items);
    for (size_t i = items->count; i-- > 1;) {
        if (slice_equal(sorted[i - 1]->text, sorted[i]->text)) {
            sorted[i - 1]->dropped = sorted[i]->dropped;
            sorted[i]->dropped = true;
        }
    }
    free(sorted);
}

static struct slice edit_list(struct slice list, const struct setting_edit *edit,
                              struct arena *arena)
{
    item_vector items = {0};
    byte_vector joined = {0};

    add_items(&items, list);

    size_t old_count = items.count;

    add_items(&items, edit->value);
    drop_items(&items, edit->action == EDIT_SUBTRACT ? old_count : items.count);
    VECTOR_RESERVE(&joined, 1);
    VECTOR_EACH(item, &items) {
        if (item->dropped)
            continue;
        if (joined.count > 0)
            VECTOR_PUSH(&joined, ',');
        pack_bytes(&joined, item->text);
    }
    list = arena_copy(arena, packed(&joined));
    VECTOR_FREE(&items);
    VECTOR_FREE(&joined);
    return list;
}

/*
 * An append or a subtraction starts from the value in force, even if that comes from a lower layer.
 * Otherwise an append would lose what was inherited.
 */
static bool compute_value(const struct setting_scope *scope, const struct setting_edit *edit,
                          struct arena *arena, struct slice *value, struct error *error)
{
    const struct setting *setting = setting_find(edit->name, level_of(scope->layer));
    struct setting_source sources[SETTING_MAX_SOURCES];

    *value = edit->value;
    if (edit->action == EDIT_SET || setting == NULL)
        return true;
    if (!setting_is_list(setting))
        return error_set(error, "%.*s is not a list, so it can only be set or deleted",
                         SLICE_PRINT(edit->name));
    CHECK(scope_sources(scope, scope->layer, setting, sources) > 0); /* every list has a default */
    *value = edit_list(sources[0].value, edit, arena);
    return value->size <= VALUE_MAX_BYTES || error_set(error, "%.*s would be longer than %d bytes",
                                                       SLICE_PRINT(edit->name), VALUE_MAX_BYTES);
}

static bool check_live(struct slice name, enum setting_level level, struct error *error)
{
    const struct setting *setting = setting_find(name, level);

    if (setting == NULL || setting_is_live(setting))
        return true;
    if (setting_is_live(setting_primary(setting)))
        return error_set(error, "%s cannot be changed while the broker runs; change %s",
                         setting->name, setting_primary(setting)->name);
    return error_set(error,
                     "%s cannot be changed while the broker runs; set it in the broker's "
                     "file, and restart",
                     setting->name);
}

static void remove_override(struct overrides *overrides, struct slice name)
{
    size_t kept = 0;

    for (size_t i = 0; i < overrides->count; i++)
        if (!slice_equal(overrides->items[i].name, name))
            overrides->items[kept++] = overrides->items[i];
    overrides->count = kept;
}

enum edit_result scope_edit(const struct setting_scope *scope, struct setting_edits edits,
                            struct arena *arena, struct overrides *edited, struct error *error)
{
    enum setting_level level = level_of(scope->layer);
    struct overrides old =
        edits.replace_all ? (struct overrides){0} : scope_overrides(scope, scope->layer);
    size_t capacity = MIN(old.count + edits.count, setting_count);

    *edited = (struct overrides){ARENA_NEW(arena, struct override, capacity), old.count};
    for (size_t i = 0; i < old.count; i++)
        edited->items[i] = old.items[i];
    VECTOR_EACH(edit, &edits) {
        struct override override = {.name = edit->name};
        int64_t value;

        if (!check_live(edit->name, level, error))
            return EDIT_NEEDS_RESTART;
        remove_override(edited, edit->name);
        if (edit->action == EDIT_DELETE)
            continue;
        if (!compute_value(scope, edit, arena, &override.value, error) ||
            override_parse(override, level, &value, error) == NULL)
            return EDIT_INVALID;
        override.value = properties_trim(override.value);
        edited->items[edited->count++] = override;
    }
    return EDIT_MADE;
}
