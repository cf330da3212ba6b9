/*
 * The mailbox is a stack that any thread pushes onto. The receiver takes the whole stack at once,
 * and reverses it to get the messages in the order sent.
 */
#include "millrace/loop/mailbox.h"

/*
 * The sender publishes and then reads `asleep`; the receiver sets `asleep` and then reads the
 * queue. Both are sequentially consistent, so at least one sees the other and no wake-up is lost.
 */
bool mailbox_put(struct mailbox *mailbox, struct message *message)
{
    struct message *newest = atomic_load_explicit(&mailbox->newest, memory_order_relaxed);

    do {
        message->next = newest;
    } while (!atomic_compare_exchange_weak(&mailbox->newest, &newest, message));
    return atomic_load(&mailbox->asleep) && atomic_exchange(&mailbox->asleep, false);
}

struct message *mailbox_take(struct mailbox *mailbox)
{
    if (mailbox_is_empty(mailbox))
        return NULL;

    struct message *newest = atomic_exchange(&mailbox->newest, NULL);
    struct message *oldest = NULL;

    while (newest != NULL) {
        struct message *older = newest->next;

        newest->next = oldest;
        oldest = newest;
        newest = older;
    }
    return oldest;
}

bool mailbox_is_empty(struct mailbox *mailbox)
{
    return atomic_load(&mailbox->newest) == NULL;
}

bool mailbox_fall_asleep(struct mailbox *mailbox)
{
    atomic_store(&mailbox->asleep, true);
    return mailbox_is_empty(mailbox);
}

void mailbox_wake_up(struct mailbox *mailbox)
{
    atomic_store_explicit(&mailbox->asleep, false, memory_order_relaxed);
}
