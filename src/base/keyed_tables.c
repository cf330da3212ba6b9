/* The hash is SipHash, with a random key that is chosen before main runs. */
#include "millrace/base/keyed_tables.h"

#include "millrace/base/bytes.h"

#include <sodium/crypto_shorthash.h>

static uint8_t secret[crypto_shorthash_KEYBYTES];

__attribute__((constructor)) static void choose_secret(void)
{
    crypto_shorthash_keygen(secret);
}

unsigned keyed_hash(struct slice key)
{
    uint8_t hash[crypto_shorthash_BYTES];

    crypto_shorthash(hash, key.data, key.size, secret);
    return (unsigned)load_i32(hash);
}
