/* A row's key in the set is "PARTITION:TOPIC". */
#include "partitions.h"

static char *key_of(const char *topic, int64_t partition)
{
    return memory_format("%" PRId64 ":%s", partition, topic);
}

json_t *partitions_find(const json_t *set, const char *topic, int64_t partition)
{
    char *key = key_of(topic, partition);
    json_t *row = json_object_get(set, key);

    free(key);
    return row;
}

json_t *partitions_row(json_t *set, const char *topic, int64_t partition)
{
    char *key = key_of(topic, partition);
    json_t *row = json_object_get(set, key);

    if (row == NULL) {
        row = json_pack("{s:o, s:I}", "topic", output_name(topic), "partition",
                        (json_int_t)partition);
        json_object_set_new_nocheck(set, key, row);
    }
    free(key);
    return row;
}

void partitions_remove(json_t *set, const char *topic, int64_t partition)
{
    char *key = key_of(topic, partition);

    json_object_del(set, key);
    free(key);
}

json_t *partitions_sorted(json_t *set)
{
    json_t *rows = json_array(), *row;
    const char *key;

    json_object_foreach(set, key, row)
        json_array_append(rows, row);
    json_decref(set);
    output_sort(rows, "topic", "partition");
    return rows;
}
