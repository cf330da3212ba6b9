/* Each command has a table that maps a property's name to a field of its struct. */
#include "line_format.h"

#include <strings.h>

static bool refuse(const struct style_property *known, const char *name, struct arena *arena,
                   struct error *error)
{
    const char *names = known->name;

    while ((++known)->name != NULL)
        names = (char *)arena_format(arena, "%s, %s", names, known->name).data;
    return error_set(error, "--property %s is not supported; these are: %s", name, names);
}

static bool set(void *style, const struct style_property *known, const char *name,
                const char *value, struct arena *arena, struct error *error)
{
    const struct style_property *property = known;

    while (property->name != NULL && strcmp(property->name, name) != 0)
        property++;
    if (property->name == NULL)
        return refuse(known, name, arena, error);

    void *field = (char *)style + property->field;

    if (!property->is_flag) {
        *(const char **)field = (char *)arena_copy(arena, slice_of_text(value)).data;
        return true;
    }
    *(bool *)field = strcasecmp(value, "true") == 0;
    return *(bool *)field || strcasecmp(value, "false") == 0 ||
           error_set(error, "--property %s must be true or false", name);
}

bool style_read(void *style, const struct style_property *known, const char *path,
                const text_vector *pairs, struct arena *arena, struct error *error)
{
    json_t *given = json_object(), *value;
    bool ok = tool_read_properties(given, path, &(text_vector){0}, error);
    const char *name;

    /*
     * The parser of properties trims values, so a tab or a newline as a separator would silently
     * become empty.
     */
    json_object_foreach(given, name, value)
        if (json_string_length(value) == 0 &&
            (strstr(name, ".separator") != NULL || strstr(name, ".delimiter") != NULL))
            ok = error_set(error, "%s: %s is blank; give it with --property", path, name);
    ok = ok && tool_read_properties(given, NULL, pairs, error);
    json_object_foreach(given, name, value)
        ok = ok && set(style, known, name, json_string_value(value), arena, error);
    json_decref(given);
    return ok;
}
