/*
 * The connections of a shard that rely on a stored credential, so that deleting a user ends its
 * access at once. Only that shard may call these.
 */
#pragma once

#include "millrace/broker/shard.h"

/* All zero, it relies on no stored credential. */
struct stored_login {
    bool is_revoked;

    /* Private. */
    struct slice user; /* its own copy, or null while it is not on the shard's list */
    enum mechanism mechanism;
    LIST_ENTRY(stored_login) link;
};

/* From now on the login is revoked if this credential is deleted. A new password leaves it be. */
void login_rely_on(struct stored_login *login, struct shard *shard,
                   const struct credential *credential);
void login_end(struct stored_login *login);

/* After the shard's image has gained new rules. */
void logins_review(struct shard *shard);
