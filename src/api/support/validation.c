/* The budgets of the threads that validate. Only `validate` and `work` run away from the shard. */
#include "validation.h"

#include "millrace/record/legacy.h"

/* Text takes about half a millisecond for each MiB of effort, and the worst streams take 4 ms. */
const struct batch_budget validation_shard_budget = {.effort = 2 * MIB, .held_bytes = 2 * MIB};

struct batch_budget validation_budget(const struct shard *shard, enum validation_thread thread)
{
    int64_t memory_bytes = shard->node->config->shard_overhead_bytes;

    if (thread == VALIDATE_ON_SHARD)
        return validation_shard_budget;
    if (thread == VALIDATE_ON_SLOW_VALIDATOR)
        return (struct batch_budget){0};
    if (memory_bytes >= CONFIG_SHARD_OVERHEAD_BYTES)
        return (struct batch_budget){.effort = 128 * MIB, .held_bytes = 12 * MIB};
    /*
     * There is too little memory for every shard's validator to take large batches at once. A
     * compressor's tables take at most half a byte for each unit of effort, so that is cut too.
     */
    return (struct batch_budget){
        .effort = MAX(memory_bytes, validation_shard_budget.effort),
        .held_bytes = MAX(memory_bytes / 2, validation_shard_budget.held_bytes),
    };
}

static void validate(struct validation *self, struct decompressor *decompressor,
                     struct compressor *compressor)
{
    struct batch_rules rules = self->rules;
    uint8_t *bytes = (uint8_t *)self->records.data;

    rules.compressor = self->recompresses ? compressor : NULL;
    rules.budget = validation_budget(self->request->shard, self->thread);
    rules.budget.is_cancelled = &self->is_cancelled;
    if (self->is_legacy)
        self->result = legacy_validate(decompressor, bytes, self->records.size, &rules);
    else
        self->result = batch_validate(decompressor, bytes, self->records.size, &rules);
}

const struct validator *validation_validator(const struct shard *shard,
                                             enum validation_thread thread)
{
    const struct node *node = shard->node;

    return thread == VALIDATE_ON_VALIDATOR ? &node->validators[shard->index]
                                           : &node->slow_validator;
}

static const struct validator *validator_of(const struct validation *self)
{
    return validation_validator(self->request->shard, self->thread);
}

static void work(struct job *job, struct loop *loop)
{
    struct validation *self = CONTAINER_OF(job, struct validation, job);
    const struct validator *validator = validator_of(self);

    (void)loop;
    validate(self, validator->decompressor, validator->compressor);
}

/* A producer's batches tend to be alike, so its next one starts where this one could have ended. */
static void remember_cost(const struct validation *self)
{
    enum validation_thread thread = VALIDATE_ON_SHARD;

    for (; thread < self->thread; thread++) {
        struct batch_budget budget = validation_budget(self->request->shard, thread);

        if (self->result.effort <= budget.effort && self->result.held_bytes <= budget.held_bytes)
            break;
    }
    self->request->client->validation_thread = thread;
}

void validation_hurry(struct validation *self)
{
    if (!self->is_away || !exchange_input_has_ended(&self->request->exchange))
        return;

    bool is_stopping = self->request->shard->give_up_ms != INT64_MAX;

    if (is_stopping || (self->thread == VALIDATE_ON_SLOW_VALIDATOR && self->expects_reply))
        atomic_store(&self->is_cancelled, true);
}

static void send_away(struct validation *self)
{
    self->is_away = true;
    validation_hurry(self);
    loop_start_job(self->request->shard->loop, validator_of(self)->loop, &self->job);
}

static void on_validated(struct job *job)
{
    struct validation *self = CONTAINER_OF(job, struct validation, job);

    self->is_away = false;
    if (self->result.verdict == BATCH_UNFINISHED && !atomic_load(&self->is_cancelled)) {
        CHECK(self->thread < VALIDATE_ON_SLOW_VALIDATOR);
        self->thread++;
        send_away(self);
        return;
    }
    remember_cost(self);
    request_resume(self->request);
}

bool validation_start(struct validation *self, struct request *request)
{
    self->request = request;
    self->thread = request->client->validation_thread;
    atomic_store_explicit(&self->is_cancelled, false, memory_order_relaxed);
    if (self->thread == VALIDATE_ON_SHARD) {
        validate(self, request->shard->decompressor, request->shard->compressor);
        if (self->result.verdict != BATCH_UNFINISHED)
            return true;
        self->thread++;
    }
    self->job = (struct job){.work = work, .done = on_validated};
    request->pending++;
    send_away(self);
    return false;
}
