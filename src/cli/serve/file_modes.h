/* Keeps a broker's records and secrets from other local users. Only the main thread may call it. */
#pragma once

#include "millrace/config/config.h"

/* Narrows the umask, so that whatever the process creates from now on is private. */
void file_modes_narrow_umask(void);

/*
 * Takes from what is already in the broker's folders the permissions that the umask now withholds.
 * It leaves others' files alone, and looks no deeper than one level. It warns of what it cannot
 * change.
 */
void file_modes_repair(const struct config *config);
