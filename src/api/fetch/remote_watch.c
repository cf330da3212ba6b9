/*
 * Messages between two loops keep their order. So a recall reaches the owner after the watch does,
 * and returns after the watch has, which makes its return the moment at which the watch is freed.
 */
#include "remote_watch.h"

static void on_arrived(struct message *message, struct loop *loop)
{
    struct remote_watch *watch = CONTAINER_OF(message, struct remote_watch, message);

    (void)loop;
    watch->is_watching = true;
    watch->ops->start(watch);
}

void remote_watch_send(struct remote_watch *watch, const struct remote_watch_ops *ops,
                       const struct shard *home, struct shard *owner)
{
    CHECK(loop_is_current(home->loop));
    *watch = (struct remote_watch){
        .ops = ops,
        .home = home->loop,
        .owner = owner,
        .message.run = on_arrived,
        .is_away = true,
    };
    loop_send(watch->home, owner->loop, &watch->message);
}

static void on_returned(struct message *message, struct loop *loop)
{
    struct remote_watch *watch = CONTAINER_OF(message, struct remote_watch, message);

    (void)loop;
    watch->is_away = false;
    if (!watch->is_released)
        watch->ops->fired(watch);
}

void remote_watch_fire(struct remote_watch *watch)
{
    CHECK(loop_is_current(watch->owner->loop) && watch->is_watching);
    watch->is_watching = false;
    watch->ops->stop(watch);
    watch->message.run = on_returned;
    loop_send(watch->owner->loop, watch->home, &watch->message);
}

static void recall_on_owner(struct job *job, struct loop *loop)
{
    struct remote_watch *watch = CONTAINER_OF(job, struct remote_watch, recall);

    (void)loop;
    /* It may have fired while the recall was on its way. */
    if (watch->is_watching)
        remote_watch_fire(watch);
}

static void on_recalled(struct job *job)
{
    struct remote_watch *watch = CONTAINER_OF(job, struct remote_watch, recall);

    CHECK(!watch->is_away);
    free(watch);
}

void remote_watch_release(struct remote_watch *watch)
{
    CHECK(loop_is_current(watch->home) && !watch->is_released);
    if (!watch->is_away) {
        free(watch);
        return;
    }
    watch->is_released = true;
    watch->recall = (struct job){.work = recall_on_owner, .done = on_recalled};
    loop_start_job(watch->home, watch->owner->loop, &watch->recall);
}
