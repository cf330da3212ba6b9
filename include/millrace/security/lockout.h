/* Finds settings that are each valid, but under which no client could ever be served. */
#pragma once

#include "millrace/config/config.h"
#include "millrace/security/rules.h"

/*
 * Logs each such case. They do not stop the start, because another listener or another broker may
 * still be used to add a user or an ACL.
 */
void lockout_warn(const struct config *config, const struct rules *stored);
