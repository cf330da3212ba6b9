/* Lists and describes groups through librdkafka, and turns the results into JSON rows. */
#include "groups.h"

/* librdkafka sends the requests for all of a call's groups at once, so the calls are kept small. */
enum { GROUPS_PER_CALL = 100 };

json_t *groups_list_rows(struct rdkafka_client *client, struct error *error)
{
    size_t count;

    rd_kafka_ListConsumerGroups(client->handle, client->admin, client->results);

    rd_kafka_event_t *event = rdkafka_await(client, error);

    if (event == NULL) {
        error_prefix(error, "cannot list the groups");
        return NULL;
    }

    const rd_kafka_error_t **errors = rd_kafka_ListConsumerGroups_result_errors(event, &count);

    for (size_t i = 0; i < count; i++)
        output_problem("a broker did not list its groups: %s", rd_kafka_error_string(errors[i]));

    const rd_kafka_ConsumerGroupListing_t **groups =
        rd_kafka_ListConsumerGroups_result_valid(event, &count);
    json_t *rows = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(
            rows, json_pack("{s:o, s:s}", "group",
                            json_string_nocheck(rd_kafka_ConsumerGroupListing_group_id(groups[i])),
                            "state",
                            rd_kafka_consumer_group_state_name(
                                rd_kafka_ConsumerGroupListing_state(groups[i]))));
    rd_kafka_event_destroy(event);
    output_sort(rows, "group", NULL);
    return rows;
}

/* Maps each topic to its partitions. */
static json_t *assignment_of(const rd_kafka_topic_partition_list_t *list)
{
    json_t *set = json_object(), *assignment = json_object();

    for (int i = 0; list != NULL && i < list->cnt; i++)
        partitions_row(set, list->elems[i].topic, list->elems[i].partition);

    json_t *rows = partitions_sorted(set);

    EACH_JSON(row, rows) {
        if (json_object_get(assignment, text_at(row, "topic")) == NULL)
            json_object_set_new(assignment, text_at(row, "topic"), json_array());
        json_array_append(json_object_get(assignment, text_at(row, "topic")),
                          json_object_get(row, "partition"));
    }
    json_decref(rows);
    return assignment;
}

static json_t *member_of(const rd_kafka_MemberDescription_t *member)
{
    const rd_kafka_topic_partition_list_t *assigned =
        rd_kafka_MemberAssignment_partitions(rd_kafka_MemberDescription_assignment(member));

    return json_pack("{s:o, s:o, s:o, s:o, s:i, s:o}", "consumer_id",
                     output_name(rd_kafka_MemberDescription_consumer_id(member)),
                     "group_instance_id",
                     output_name(rd_kafka_MemberDescription_group_instance_id(member)), "host",
                     output_name(rd_kafka_MemberDescription_host(member)), "client_id",
                     output_name(rd_kafka_MemberDescription_client_id(member)), "partitions",
                     assigned != NULL ? assigned->cnt : 0, "assignment", assignment_of(assigned));
}

static json_t *group_of(const rd_kafka_ConsumerGroupDescription_t *group)
{
    const rd_kafka_Node_t *node = rd_kafka_ConsumerGroupDescription_coordinator(group);
    json_t *members = json_array();

    for (size_t i = 0; i < rd_kafka_ConsumerGroupDescription_member_count(group); i++)
        json_array_append_new(members,
                              member_of(rd_kafka_ConsumerGroupDescription_member(group, i)));
    output_sort(members, "consumer_id", NULL);
    return json_pack(
        "{s:o, s:o?, s:i, s:o, s:s, s:o}", "group",
        json_string_nocheck(rd_kafka_ConsumerGroupDescription_group_id(group)), "coordinator",
        json_sprintf("%s:%d", rd_kafka_Node_host(node), rd_kafka_Node_port(node)), "coordinator_id",
        rd_kafka_Node_id(node), "assignment_strategy",
        output_name(rd_kafka_ConsumerGroupDescription_partition_assignor(group)), "state",
        rd_kafka_consumer_group_state_name(rd_kafka_ConsumerGroupDescription_state(group)),
        "members", members);
}

static bool fetch_some(struct rdkafka_client *client, const char **names, size_t count,
                       json_t *rows, struct error *error)
{
    rd_kafka_DescribeConsumerGroups(client->handle, names, count, client->admin, client->results);

    rd_kafka_event_t *event = rdkafka_await(client, error);

    if (event == NULL)
        return error_wrap(error, "cannot describe the groups");

    const rd_kafka_ConsumerGroupDescription_t **groups =
        rd_kafka_DescribeConsumerGroups_result_groups(event, &count);

    for (size_t i = 0; i < count; i++) {
        const rd_kafka_error_t *failure = rd_kafka_ConsumerGroupDescription_error(groups[i]);

        if (failure != NULL)
            output_problem(
                "cannot describe group \"%s\": %s",
                rd_kafka_ConsumerGroupDescription_group_id(groups[i]),
                rdkafka_error_text(rd_kafka_error_code(failure), rd_kafka_error_string(failure)));
        else
            json_array_append_new(rows, group_of(groups[i]));
    }
    rd_kafka_event_destroy(event);
    return true;
}

json_t *groups_fetch_rows(struct rdkafka_client *client, json_t *names, struct error *error)
{
    const char *some[GROUPS_PER_CALL], *name;
    size_t count = 0, left = json_object_size(names);
    json_t *rows = json_array(), *unused;

    json_object_foreach(names, name, unused) {
        some[count++] = name;
        if (--left > 0 && count < GROUPS_PER_CALL)
            continue;
        if (!fetch_some(client, some, count, rows, error)) {
            json_decref(rows);
            return NULL;
        }
        count = 0;
    }
    output_sort(rows, "group", NULL);
    return rows;
}
