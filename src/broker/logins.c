#include "millrace/broker/logins.h"

#include "internal.h"

void login_rely_on(struct stored_login *login, struct shard *shard,
                   const struct credential *credential)
{
    login_end(login);
    login->user = slice_of_text(memory_format("%.*s", SLICE_PRINT(credential->user)));
    login->mechanism = credential->mechanism;
    LIST_INSERT_HEAD(&shard->logins, login, link);
}

void login_end(struct stored_login *login)
{
    if (login->user.data == NULL)
        return;
    LIST_REMOVE(login, link);
    free((void *)login->user.data);
    login->user = slice_of(NULL, 0);
}

/* A revocation is final, so making the user again does not revive an idle connection. */
void logins_review(struct shard *shard)
{
    struct stored_login *login;

    LIST_FOREACH(login, &shard->logins, link)
        if (rules_find_credential(shard->image->rules, login->user, login->mechanism) == NULL)
            login->is_revoked = true;
}
