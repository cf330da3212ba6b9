/*
 * The users that a broker's sasl.jaas.config names. On that broker the file's password is the only
 * one that counts, so each broker tells the cluster who they are, and none of them can be changed
 * over the protocol. The list is text: a digest of each name in 16 hexadecimal digits, sorted.
 */
#pragma once

#include "millrace/config/config.h"
#include "millrace/security/rules.h"

/* The caller frees the result. */
char *file_users_list(const struct config *config);
bool file_users_contain(struct slice list, struct slice user);

/* Warns of each stored password that the file overrides. */
void file_users_warn_of_hidden(const struct config *config, const struct rules *stored);
