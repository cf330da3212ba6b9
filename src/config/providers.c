/*
 * Kafka leaves a reference in place if it cannot resolve it, so that a password might become the
 * text "${env:PASSWORD}". Here that is an error.
 */
#include "millrace/config/providers.h"

#include "millrace/base/packing.h"
#include "millrace/config/properties.h"
#include "value.h"

#define CLASS_PREFIX "org.apache.kafka.common.config.provider."

enum { REFERENCE_MAX_BYTES = 4096 };

/* The parts of ${provider:[path:]key}. */
struct reference {
    const char *provider, *path, *key;
};

/* Returns the text, in the arena or the environment, or NULL on failure. */
typedef const char *provider_read(struct reference reference, struct arena *arena,
                                  struct error *error);

static const char *read_variable(struct reference reference, struct arena *arena,
                                 struct error *error)
{
    const char *value = getenv(reference.key);

    (void)arena;
    if (value == NULL)
        error_describe(error, 0, "the variable is not set");
    return value;
}

static const char *read_key_of_file(struct reference reference, struct arena *arena,
                                    struct error *error)
{
    struct properties file;
    struct property property, found = {0};

    if (!properties_open(&file, reference.path, arena, error))
        return NULL;
    while (properties_next(&file, &property))
        if (strcmp(property.key, reference.key) == 0)
            found = property;
    if (found.value == NULL)
        error_describe(error, 0, "the file has no such key");
    else if (found.bad_escape)
        error_describe(error, 0, "on line %d of the file, a \\u names no character", found.line);
    return found.bad_escape ? NULL : found.value;
}

/* Editors and `echo` end a file with a line break, which is not meant as part of a password. */
static const char *read_file_in_directory(struct reference reference, struct arena *arena,
                                          struct error *error)
{
    struct slice path = arena_format(arena, "%s/%s", reference.path, reference.key), text;

    if (!properties_read_text((const char *)path.data, arena, &text, error))
        return NULL;
    while (text.size > 0 && strchr("\r\n", text.data[text.size - 1]) != NULL)
        text.size--;
    return (const char *)arena_copy(arena, text).data;
}

static const struct provider {
    const char *name, *class_name;
    provider_read *read;
    const char *path_syntax; /* NULL if it takes no path */
} known_providers[] = {
    {"env", CLASS_PREFIX "EnvVarConfigProvider", read_variable, NULL},
    {"file", CLASS_PREFIX "FileConfigProvider", read_key_of_file, "PATH:KEY"},
    {"directory", CLASS_PREFIX "DirectoryConfigProvider", read_file_in_directory, "PATH:FILE"},
};

/* `text` follows a "${". Returns the bytes up to and including the "}", or 0 if it is no reference.
 */
static size_t parse_reference(const char *text, struct arena *arena, struct reference *reference)
{
    size_t size = strnlen(text, REFERENCE_MAX_BYTES);
    const char *end = memchr(text, '}', size);

    if (end == NULL || memchr(text, ':', end - text) == NULL)
        return 0;

    char *rest = (char *)arena_copy(arena, slice_of(text, end - text)).data;

    reference->provider = strsep(&rest, ":");
    reference->path = strchr(rest, ':') != NULL ? strsep(&rest, ":") : "";
    reference->key = rest;
    return end + 1 - text;
}

static const char *declared_class(const struct providers *providers, const char *name,
                                  struct arena *arena)
{
    struct slice key = arena_format(arena, "config.providers.%s.class", name);

    return providers->find_property(providers->properties, (const char *)key.data);
}

static const struct provider *find_provider(const char *name, const char *class_name)
{
    for (const struct provider *each = known_providers;
         each < known_providers + COUNT_OF(known_providers); each++)
        if (class_name != NULL ? strcmp(class_name, each->class_name) == 0
                               : strcmp(name, each->name) == 0)
            return each;
    return NULL;
}

static bool append_provided(struct providers *providers, const struct provider *provider,
                            struct reference reference, struct arena *arena, byte_vector *out,
                            struct error *error)
{
    if (provider == NULL)
        return error_set(error, "Millrace cannot run Java classes, and has only the providers for "
                                "variables, files and directories");
    if (provider->path_syntax != NULL && reference.path[0] == '\0')
        return error_set(error, "write %s after the provider's name", provider->path_syntax);
    if (provider->path_syntax == NULL && reference.path[0] != '\0')
        return error_set(error, "this provider takes only a variable's name");

    const char *text = provider->read(reference, arena, error);

    if (text == NULL)
        return false;
    providers->provided_bytes += strlen(text);
    if (providers->provided_bytes > PROPERTIES_MAX_BYTES)
        return error_set(error, "providers may give only %d bytes in all", PROPERTIES_MAX_BYTES);
    pack_bytes(out, slice_of_text(text));
    return true;
}

/* `*text` starts with "${", and is moved past what has been handled. */
static bool expand_one(struct providers *providers, const char **text, struct arena *arena,
                       byte_vector *out, struct error *error)
{
    if (++providers->reference_count > PROVIDERS_MAX_REFERENCES)
        return error_set(error, "there may be only %d references to providers",
                         PROVIDERS_MAX_REFERENCES);

    struct reference reference = {0};
    size_t size = parse_reference(*text + 2, arena, &reference);
    const char *class_name = size > 0 ? declared_class(providers, reference.provider, arena) : NULL;
    const struct provider *provider =
        size > 0 ? find_provider(reference.provider, class_name) : NULL;
    bool is_reference = provider != NULL || class_name != NULL;
    struct slice taken = slice_of(*text, is_reference ? size + 2 : 2);

    *text += taken.size;
    if (is_reference)
        return append_provided(providers, provider, reference, arena, out, error) ||
               error_wrap(error, "%s", value_show(taken).text);
    pack_bytes(out, taken);
    return providers->keeps_other_text ||
           error_set(error, "its ${...} names no config provider; write ${env:NAME}, "
                            "${file:PATH:KEY} or ${directory:PATH:FILE}");
}

const char *providers_expand(struct providers *providers, const char *value, struct arena *arena,
                             struct error *error)
{
    byte_vector out = {0};
    bool ok = true;

    for (const char *next; ok && (next = strstr(value, "${")) != NULL;) {
        struct arena scratch = {0};

        pack_bytes(&out, slice_of(value, next - value));
        value = next;
        ok = expand_one(providers, &value, &scratch, &out, error);
        arena_free(&scratch);
    }
    pack_bytes(&out, slice_of(value, strlen(value) + 1));

    struct slice trimmed = properties_trim(slice_of_text((const char *)out.items));
    const char *expanded = ok ? (const char *)arena_copy(arena, trimmed).data : NULL;

    VECTOR_FREE(&out);
    return expanded;
}
