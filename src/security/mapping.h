/* ssl.principal.mapping.rules: from a certificate's subject to a user's name. Any thread may apply
 * it. */
#pragma once

#include "millrace/base/error.h"

struct mapping;

/* NULL on failure. */
struct mapping *mapping_create(const char *rules, struct error *error);
/* Takes NULL too. */
void mapping_destroy(struct mapping *mapping);

/* By the first rule that matches the whole subject, or NULL. Free it. */
char *mapping_apply(const struct mapping *mapping, const char *subject);
