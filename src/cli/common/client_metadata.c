/* Which brokers and topics there are. */
#include "client.h"

#include <ctype.h>

const rd_kafka_metadata_t *cluster_describe(struct client *client, const char *topic,
                                            int timeout_ms, struct error *error)
{
    rd_kafka_topic_t *only = topic != NULL ? rd_kafka_topic_new(client->handle, topic, NULL) : NULL;
    const rd_kafka_metadata_t *metadata = NULL;
    rd_kafka_resp_err_t code =
        topic != NULL && only == NULL
            ? RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION
            : rd_kafka_metadata(client->handle, topic == NULL, only, &metadata, timeout_ms);

    if (only != NULL)
        rd_kafka_topic_destroy(only);
    client->all_down &= code != RD_KAFKA_RESP_ERR_NO_ERROR;
    if (client->all_down)
        error_describe(error, 0, "lost the broker: %s", client->trouble);
    else if (code)
        error_describe(error, 0, "cannot look up the topics: %s", client_reason(code, NULL));
    return code ? NULL : metadata;
}

json_t *cluster_leaders(struct client *client, struct error *error)
{
    const rd_kafka_metadata_t *metadata = cluster_describe(client, NULL, client->timeout_ms, error);

    if (metadata == NULL)
        return NULL;

    json_t *topics = json_object();

    for (int i = 0; i < metadata->topic_cnt; i++) {
        const rd_kafka_metadata_topic_t *topic = &metadata->topics[i];
        json_t *leaders = json_array();

        for (int j = 0; j < topic->partition_cnt; j++)
            json_array_append_new(leaders, json_integer(-1));
        for (int j = 0; j < topic->partition_cnt; j++)
            json_integer_set(json_array_get(leaders, topic->partitions[j].id),
                             topic->partitions[j].leader);
        json_object_set_new(topics, topic->topic, leaders);
    }
    rd_kafka_metadata_destroy(metadata);
    return topics;
}

/* This librdkafka does not pass on the broker's flag. */
bool cluster_topic_is_internal(const char *topic)
{
    return strcmp(topic, "__consumer_offsets") == 0 || strcmp(topic, "__transaction_state") == 0 ||
           strcmp(topic, "__share_group_state") == 0;
}

char *cluster_expand_pattern(const char *pattern)
{
    byte_vector out = {0};
    bool in_set = false, in_count = false;

    pack_bytes(&out, slice_of_text("^("));
    for (const char *next = pattern; *next != '\0'; next++) {
        in_set = *next == '[' || (in_set && *next != ']');
        in_count = *next == '{' || (in_count && *next != '}');
        if (next[0] == '\\' && (next[1] == 'd' || next[1] == 'w')) {
            pack_bytes(&out, slice_of_text(in_set ? "" : "["));
            pack_bytes(&out, slice_of_text(*++next == 'd' ? "0-9" : "0-9A-Za-z_"));
            pack_bytes(&out, slice_of_text(in_set ? "" : "]"));
        } else if (*next != ' ') {
            VECTOR_PUSH(&out, *next == ',' && !in_set && !in_count ? '|' : *next);
        }
    }
    pack_bytes(&out, slice_of(")$", sizeof(")$")));
    return (char *)out.items;
}

bool cluster_compile_pattern(regex_t *compiled, const char *pattern, struct error *error)
{
    char *expanded = cluster_expand_pattern(pattern), reason[128] = "";
    int code = 0;

    /* Java's other classes would be taken for plain letters, and match the wrong topics. */
    for (const char *next = expanded; (next = strchr(next, '\\')) != NULL; next += 2)
        if (isalpha((unsigned char)next[1]))
            snprintf(reason, sizeof(reason), "\\%c is not supported", next[1]);
    if (reason[0] == '\0' && (code = regcomp(compiled, expanded, REG_EXTENDED | REG_NOSUB)) != 0)
        regerror(code, compiled, reason, sizeof(reason));
    free(expanded);
    return reason[0] == '\0' || error_set(error, "bad pattern \"%s\": %s", pattern, reason);
}
