/* A state and its replicas are kept in one piece of memory: a draft, or a single allocation. */
#include "millrace/metadata/partition_state.h"

#include "millrace/base/vector.h"

static struct partition_state *copy_into(struct partition_state *to, struct replica_entry *room,
                                         const struct partition_state *from)
{
    CHECK(from->count <= ENTRIES_MAX);
    *to = *from;
    to->items = room;
    to->references = 1;
    for (size_t i = 0; i < from->count; i++)
        room[i] = from->items[i];
    return to;
}

struct partition_state *partition_draft(struct partition_draft *draft,
                                        const struct partition_state *from)
{
    return copy_into(&draft->state, draft->room, from);
}

struct partition_state *partition_state_copy(const struct partition_state *state)
{
    struct partition_state *copy =
        memory_allocate(sizeof(*copy) + state->count * sizeof(struct replica_entry));

    return copy_into(copy, (struct replica_entry *)(copy + 1), state);
}

static bool entries_equal(const struct replica_entry *a, const struct replica_entry *b)
{
    return a->id == b->id && a->status == b->status && a->move == b->move &&
           a->synced == b->synced && a->disowned == b->disowned &&
           a->is_successor == b->is_successor && a->earned_by.run == b->earned_by.run &&
           a->earned_by.disk == b->earned_by.disk && a->report.run == b->report.run &&
           a->report.epoch == b->report.epoch && a->report.offset == b->report.offset;
}

bool partition_state_equal(const struct partition_state *a, const struct partition_state *b)
{
    bool equal = a->count == b->count && a->leader == b->leader &&
                 a->leader_epoch == b->leader_epoch && a->min_isr == b->min_isr &&
                 a->goal == b->goal && a->wants_reports == b->wants_reports &&
                 a->allows_loss == b->allows_loss;

    for (size_t i = 0; equal && i < a->count; i++)
        equal = entries_equal(&a->items[i], &b->items[i]);
    return equal;
}

struct replica_entry *partition_entry(const struct partition_state *state, int32_t id)
{
    for (size_t i = 0; state != NULL && i < state->count; i++)
        if (state->items[i].id == id)
            return &state->items[i];
    return NULL;
}

int32_t partition_count_status(const struct partition_state *state, enum replica_status status)
{
    int32_t count = 0;

    VECTOR_EACH(entry, state)
        count += entry->status == status;
    return count;
}

int32_t partition_count_move(const struct partition_state *state, enum replica_move move)
{
    int32_t count = 0;

    VECTOR_EACH(entry, state)
        count += entry->move == move;
    return count;
}

struct replica_entry *partition_successor(const struct partition_state *state)
{
    VECTOR_EACH(entry, state)
        if (entry->is_successor && entry->status == REPLICA_IN_SYNC && entry->id != state->leader)
            return entry;
    return NULL;
}

void partition_set_successor(struct partition_state *state, const struct replica_entry *successor)
{
    VECTOR_EACH(entry, state)
        entry->is_successor = entry == successor;
}

void partition_add_to_isr(struct partition_state *state, struct replica_entry *entry,
                          struct identity identity, bool synced)
{
    *entry = (struct replica_entry){.id = entry->id,
                                    .status = REPLICA_IN_SYNC,
                                    .move = entry->move,
                                    .synced = synced,
                                    .earned_by = identity};
    partition_prune_eligible(state);
}

void partition_remove_from_isr(struct partition_state *state, struct replica_entry *entry)
{
    entry->status = REPLICA_ELIGIBLE;
    entry->is_successor = false;
    if (state->leader == entry->id)
        state->leader = NO_BROKER;
}

void partition_prune_eligible(struct partition_state *state)
{
    if (partition_is_below_minimum(state))
        return;
    VECTOR_EACH(entry, state)
        if (entry->status == REPLICA_ELIGIBLE)
            *entry =
                (struct replica_entry){.id = entry->id, .status = REPLICA_OUT, .move = entry->move};
}

void partition_disown(struct partition_state *state, int32_t id)
{
    struct replica_entry *entry = partition_entry(state, id);

    CHECK(entry != NULL);
    if (entry->status != REPLICA_OUT) {
        entry->disowned = true;
        partition_remove_from_isr(state, entry);
        partition_prune_eligible(state);
    }
    state->leader_epoch++;
}
