/* The cluster's brokers at one moment. Like an image, it never changes once it is made. */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/uuid.h"
#include "millrace/io/disk.h"

enum { NO_BROKER = -1, ROSTER_MAX_MEMBERS = 1000 };

/* Who a broker is, beyond its id. */
struct identity {
    int64_t run;  /* counts its starts */
    int64_t disk; /* random, and drawn anew whenever it may have lost data wholesale */
};

struct endpoint {
    struct slice listener;
    struct slice host; /* terminated too */
    int32_t port;
};

/* A broker, as it described itself at its latest start. */
struct cluster_member {
    int32_t id;
    struct identity identity;
    int64_t clean_since_run; /* this run and those after it, bar the present, stopped cleanly */
    bool stopped_cleanly;
    bool syncs_by_default; /* for topics that name no durability */
    bool leaving;          /* it is being decommissioned */
    struct uuid secret;    /* proves that a follower's fetch is this run's */
    struct slice rack;     /* may be null */
    struct endpoint *endpoints;
    size_t endpoint_count;
    size_t peer_endpoint;    /* the one that other brokers use */
    struct slice file_users; /* see file_users.h; terminated too, and may be null */
    int64_t revision;

    /* From its leased key. */
    bool alive;
    bool stopping;
    enum disk_condition disk_condition; /* it stays bad for a while after the disk has recovered */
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
    int64_t controller_revision; /* fences its writes */
    struct arena arena;
};

/* NULL if there is none. */
const struct cluster_member *roster_find(const struct roster *roster, int32_t id);
const struct endpoint *member_endpoint(const struct cluster_member *member, struct slice listener);

/* How many may be given replicas. */
int32_t roster_count_staying(const struct roster *roster);

void roster_free(struct roster *roster);
