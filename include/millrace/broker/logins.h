/*
 * The connections of a shard that rely on a stored credential, so that deleting a user ends its
 * access at once. Only that shard may call these.
 */
#pragma once

#include "millrace/broker/shard.h"

/* A connection's login. While it is all zeroes, it relies on no stored credential. */
struct stored_login {
    bool is_revoked;

    /* Private. */
    struct slice user; /* its own copy, or null while it is not on the shard's list */
    enum mechanism mechanism;
    LIST_ENTRY(stored_login) link;
};

/* From now on, deleting this credential revokes the login. Changing its password does not. */
void login_rely_on(struct stored_login *login, struct shard *shard,
                   const struct credential *credential);
/* Call it before the login's memory is freed. It does nothing if no credential is relied on. */
void login_end(struct stored_login *login);
