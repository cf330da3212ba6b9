/*
 * The roster is the part of an image that lists the cluster's brokers, whether they are up or down,
 * and names the controller. It never changes once it is made, so any thread may read it.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/uuid.h"
#include "millrace/io/disk.h"

enum { NO_BROKER = -1, ROSTER_MAX_MEMBERS = 1000 };

/* Tells one life of a broker from another with the same id. */
struct identity {
    /* Counts its starts, from 1. */
    int64_t run;
    /*
     * Random. It is drawn anew whenever any of its logs may have lost records, as with a lost
     * folder.
     */
    int64_t disk;
};

struct endpoint {
    struct slice listener;
    struct slice host; /* NUL-terminated too. */
    int32_t port;
};

/* A broker's registration, as of its latest start, and whether it is alive. */
struct cluster_member {
    int32_t id;
    struct identity identity;
    /* Every run from this one on, except the present one, ended in a clean stop. */
    int64_t clean_since_run;
    bool stopped_cleanly;
    /* It flushes before it acknowledges, for topics that name no durability. */
    bool syncs_by_default;
    /* It is being decommissioned. */
    bool leaving;
    /* Drawn at each start. Its fetches carry it, to prove that they come from this run. */
    struct uuid secret;
    struct slice rack; /* may be null */
    struct endpoint *endpoints;
    size_t endpoint_count;
    /* The index of the endpoint that other brokers use. */
    size_t peer_endpoint;
    /* See security/file_users.h. It may be null, and is otherwise NUL-terminated too. */
    struct slice file_users;
    int64_t revision;

    /* The rest is from its leased key. It is alive if that exists and is of this run. */
    bool alive;
    bool stopping;
    /* This stays bad for a while after the disk has recovered. */
    enum disk_condition disk_condition;
    int64_t lease;
};

/* A sick broker is up, but has a disk that is full or hung. It leads only where no other can. */
static inline bool member_is_sick(const struct cluster_member *member)
{
    return member->disk_condition != DISK_HEALTHY;
}

struct roster {
    struct cluster_member *items; /* in order of id */
    size_t count;
    int32_t controller_id; /* NO_BROKER while there is none */
    int64_t controller_run;
    /*
     * The revision of the controller's key. The controller's commits check it, which fences a
     * deposed one.
     */
    int64_t controller_revision;
    struct arena arena;
};

/* Each returns NULL if there is none. */
const struct cluster_member *roster_find(const struct roster *roster, int32_t id);
const struct endpoint *member_endpoint(const struct cluster_member *member, struct slice listener);

/* How many brokers are not being decommissioned, whether they are up or down. */
int32_t roster_count_staying(const struct roster *roster);

void roster_free(struct roster *roster);
