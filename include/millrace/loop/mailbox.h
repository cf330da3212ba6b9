/*
 * A lock-free queue with many senders and one receiver. Messages carry their own link, so it is
 * never full, and its size does not depend on the number of senders. All zeroes is an empty one.
 */
#pragma once

#include "millrace/base/common.h"

#include <stdatomic.h>

struct loop;

struct message {
    /* Runs on the receiving loop, which then owns the message. */
    void (*run)(struct message *message, struct loop *loop);
    struct message *next;
};

struct mailbox {
    _Alignas(64) _Atomic(struct message *) newest;
    atomic_bool asleep;
};

/* Returns true to the one sender who must wake the receiver. */
MUST_CHECK bool mailbox_put(struct mailbox *mailbox, struct message *message);

/* Takes every message, oldest first. */
struct message *mailbox_take(struct mailbox *mailbox);

bool mailbox_is_empty(struct mailbox *mailbox);

/* Announces sleep. Returns false if a message came first, and then the receiver must not sleep. */
MUST_CHECK bool mailbox_fall_asleep(struct mailbox *mailbox);
void mailbox_wake_up(struct mailbox *mailbox);
