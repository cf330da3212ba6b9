/* What the two APIs for SCRAM credentials share. It runs on the request's shard. */
#pragma once

#include "millrace/security/file_users.h"
#include "request.h"

/*
 * Returns a message for the client if any broker's settings file defines the user, and otherwise
 * NULL. A broker that is down counts too, since it would use the file's password when it came back.
 */
static inline const char *explain_file_user(struct request *request, struct slice user)
{
    progress_report(1000 + 4 * (int64_t)user.size); /* for hashing the name */
    VECTOR_EACH(member, request->shard->image->roster)
        if (file_users_contain(member->file_users, user))
            return (const char *)arena_format(
                       &request->arena,
                       "the user is named in sasl.jaas.config of broker %d; change or "
                       "remove it there, and restart that broker",
                       member->id)
                .data;
    return NULL;
}
