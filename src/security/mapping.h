/*
 * Applies ssl.principal.mapping.rules, which turn a certificate's subject into a user's name. A
 * mapping never changes once it is made, so any thread may apply it.
 */
#pragma once

#include "millrace/base/error.h"
#include "millrace/security/acl.h"

#include <openssl/types.h>

struct mapping;

/* Parses the setting. Returns NULL on failure. */
struct mapping *mapping_create(const char *rules, struct error *error);
/* It accepts NULL. */
void mapping_destroy(struct mapping *mapping);

/*
 * Gives the principal of the certificate's user, as User:NAME, and adds to `aliases`. Returns NULL
 * if no rule matches the subject. The caller frees the principal, and that of each alias.
 */
char *mapping_apply(const struct mapping *mapping, const X509 *certificate,
                    struct aliases *aliases);
