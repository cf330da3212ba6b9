/* Lists the users of the settings file, and searches such lists. Any thread may run it. */
#include "millrace/security/file_users.h"

#include "millrace/base/logger.h"
#include "millrace/base/vector.h"

#include <sodium.h>

struct digest {
    char digits[16];
};

static struct digest digest_of(struct slice user)
{
    uint8_t hash[crypto_generichash_BYTES_MIN];
    char text[2 * sizeof(hash) + 1];
    struct digest digest;

    CHECK(crypto_generichash(hash, sizeof(hash), user.data, user.size, NULL, 0) == 0);
    memcpy(&digest, sodium_bin2hex(text, sizeof(text), hash, sizeof(hash)), sizeof(digest));
    return digest;
}

static int compare_digests(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct digest));
}

char *file_users_list(const struct config *config)
{
    VECTOR(struct digest) digests = {0};

    for (size_t i = 0; i < config->listener_count; i++)
        VECTOR_EACH(login, &config->listeners[i].security.users)
            VECTOR_PUSH(&digests, digest_of(slice_of_text(login->user)));
    if (digests.count > 0)
        qsort(digests.items, digests.count, sizeof(struct digest), compare_digests);
    /* This terminates the text. */
    VECTOR_PUSH(&digests, (struct digest){""});
    return (char *)digests.items;
}

bool file_users_contain(struct slice list, struct slice user)
{
    if (list.size == 0)
        return false;

    struct digest wanted = digest_of(user);

    return bsearch(&wanted, list.data, list.size / sizeof(wanted), sizeof(wanted),
                   compare_digests) != NULL;
}

void file_users_warn_of_hidden(const struct config *config, const struct rules *stored)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        VECTOR_EACH(login, &config->listeners[i].security.users) {
            struct slice user = slice_of_text(login->user);

            if (rules_find_credential(stored, user, MECHANISM_SCRAM_256) != NULL ||
                rules_find_credential(stored, user, MECHANISM_SCRAM_512) != NULL)
                logger_warn("user %s has a stored password, but on listener %s only the one in "
                            "sasl.jaas.config works; the stored one takes over if the user is "
                            "removed from there",
                            login->user, config->listeners[i].name);
        }
    }
}
