/*
 * The users that are defined in a broker's sasl.jaas.config. On that broker, only the password in
 * the file is valid for them. So each broker publishes the list of its file's users to the cluster,
 * and their passwords cannot be changed over the protocol.
 *
 * The list is text: a digest of each name in 16 hexadecimal digits, sorted.
 */
#pragma once

#include "millrace/config/config.h"
#include "millrace/security/rules.h"

/* The caller frees the result. */
char *file_users_list(const struct config *config);
bool file_users_contain(struct slice list, struct slice user);

/* Warns of each stored password that the file overrides. */
void file_users_warn_of_hidden(const struct config *config, const struct rules *stored);
