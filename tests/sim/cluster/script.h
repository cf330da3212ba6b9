/*
 * The steps from which the scripts of test_scenarios.c are made. They place replicas, wait for
 * conditions, and inject exact faults. Brokers are named by their node numbers, as in world.h.
 */
#pragma once

#include "world.h"

/*
 * For a script that returns whether it reached its case. It waits for a step on the way there, and
 * returns false from the script if that does not come.
 */
#define AWAIT(world, condition)                                         \
    do {                                                                \
        if (!WORLD_WAIT_UNTIL(world, condition, SECONDS(15))) {         \
            world_note(world, "the script gives up on %s", #condition); \
            return false;                                               \
        }                                                               \
    } while (false)

struct node_list {
    int items[HOSTS_MAX];
    size_t count;
};

#define NODES_OF(...) ((struct node_list){{__VA_ARGS__}, COUNT_OF(((int[]){__VA_ARGS__}))})

/* Whether the store names that broker as the leader, and the broker has begun to lead. */
bool script_leads(const struct world *world, int node, const char *topic, int32_t index);
/* Whether the store has that broker in the partition's ISR. */
bool script_is_in_sync(const struct world *world, int node, const char *topic, int32_t index);

/* Asks the controller to reassign a partition, and does not wait. */
void script_move(struct world *world, const char *topic, int32_t index, struct node_list nodes);
/* Returns true once just these brokers hold the partition, all in sync and led by the first. */
MUST_CHECK bool script_assign(struct world *world, const char *topic, int32_t index,
                              struct node_list nodes);

/* These three faults last until they are undone, or the audit begins. */
void script_cut(struct world *world, int from, int to);
void script_cut_clients(struct world *world);
void script_kill(struct world *world, int node);

void script_heal(struct world *world, int from, int to);
void script_restart(struct world *world, int node);
