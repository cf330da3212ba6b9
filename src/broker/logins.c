/* Each shard keeps such logins on a list, which it checks whenever the stored users change. */
#include "millrace/broker/logins.h"

#include "shard_private.h"

void login_rely_on(struct stored_login *login, struct shard *shard,
                   const struct credential *credential)
{
    CHECK(loop_is_current(shard->loop));
    login_end(login);
    login->user = slice_of_text(memory_format("%.*s", SLICE_PRINT(credential->user)));
    login->mechanism = credential->mechanism;
    LIST_INSERT_HEAD(&shard_private(shard)->logins, login, link);
}

void login_end(struct stored_login *login)
{
    if (login->user.data == NULL)
        return;
    LIST_REMOVE(login, link);
    free((void *)login->user.data);
    login->user = slice_of(NULL, 0);
}

/* A revocation is final, so creating the user again does not revive an idle connection. */
void logins_review(struct shard *shard)
{
    struct stored_login *login;

    LIST_FOREACH(login, &shard_private(shard)->logins, link)
        if (rules_find_credential(shard->image->rules, login->user, login->mechanism) == NULL)
            login->is_revoked = true;
}
