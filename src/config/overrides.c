/* A copy is one block of memory: the array of overrides, followed by all of their text. */
#include "millrace/config/overrides.h"

struct slice overrides_find(struct overrides overrides, const char *name)
{
    for (size_t i = 0; name != NULL && i < overrides.count; i++)
        if (slice_equal(overrides.items[i].name, slice_of_text(name)))
            return overrides.items[i].value;
    return slice_of(NULL, 0);
}

size_t overrides_size(struct overrides overrides)
{
    size_t size = overrides.count * sizeof(struct override);

    for (size_t i = 0; i < overrides.count; i++)
        size += overrides.items[i].name.size + overrides.items[i].value.size;
    return roundup(size, _Alignof(struct override));
}

static struct slice copy_text(uint8_t **room, struct slice text)
{
    struct slice copy = slice_of(memcpy(*room, text.data, text.size), text.size);

    *room += text.size;
    return copy;
}

struct overrides overrides_copy(void *memory, struct overrides overrides)
{
    struct overrides copy = {memory, overrides.count};
    uint8_t *room = (uint8_t *)(copy.items + copy.count);

    for (size_t i = 0; i < copy.count; i++) {
        copy.items[i].name = copy_text(&room, overrides.items[i].name);
        copy.items[i].value = copy_text(&room, overrides.items[i].value);
    }
    return copy;
}
