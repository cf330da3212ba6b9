/* What the commands need to know of the KAFKA_* variables. The broker's settings come from them. */
#pragma once

#include "millrace/base/arena.h"

/* The path of -Djava.security.auth.login.config in KAFKA_OPTS, or NULL. */
const char *environment_jaas_file(struct arena *arena);

/* Unsets them all, so that a child process takes no setting from them. No other thread may run. */
void environment_forget(void);
