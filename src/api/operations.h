/* Without ACLs, everything is allowed. These are Kafka's bits for what applies to each resource. */
#pragma once

enum {
    ALL_TOPIC_OPERATIONS = 0xdf8,
    ALL_GROUP_OPERATIONS = 0xd48,
    ALL_CLUSTER_OPERATIONS = 0x1fa0
};
