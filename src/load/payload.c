/* The random numbers are SplitMix64, so a seed gives the same records on every machine. */
#include "payload.h"

#include <stdio.h>

#define PICK(seed, choices) ((choices)[draw(seed, COUNT_OF(choices))])

enum { LINE_BYTES = 512 };

static uint64_t next_bits(uint64_t *seed)
{
    return scramble(*seed += 0x9e3779b97f4a7c15);
}

static unsigned draw(uint64_t *seed, unsigned limit)
{
    return (unsigned)(next_bits(seed) % limit);
}

double payload_draw_fraction(uint64_t *seed)
{
    return ((double)(next_bits(seed) >> 12) + 0.5) * 0x1p-52;
}

void payload_fill_key(uint64_t *seed, uint8_t *key, size_t size)
{
    for (size_t i = 0; i < size; i++)
        key[i] = "0123456789abcdef"[draw(seed, 16)];
}

/*
 * Writes a line like a web service's access log, so that it compresses as real logs do. It has
 * fixed words, fields with few values, and a random id.
 */
static size_t write_log_line(uint64_t *seed, char line[LINE_BYTES])
{
    static const char *const levels[] = {"INFO", "INFO", "INFO", "INFO", "DEBUG", "WARN"};
    static const char *const services[] = {"checkout", "search", "accounts", "gateway", "catalog"};
    static const char *const methods[] = {"GET", "GET", "GET", "POST", "PUT"};
    static const char *const paths[] = {"orders", "items", "users", "carts", "sessions", "reviews"};
    static const int statuses[] = {200, 200, 200, 200, 200, 201, 304, 404, 500};
    static const char *const agents[] = {"okhttp/4.12.0", "curl/7.88.1", "Go-http-client/2.0",
                                         "Mozilla/5.0 (X11; Linux x86_64)"};

    return snprintf(line, LINE_BYTES,
                    "2025-03-14T09:26:%02u.%03uZ %s service=%s host=web-%02u client=10.0.%u.%u "
                    "method=%s path=/api/v2/%s/%u status=%d bytes=%u duration_ms=%u "
                    "request_id=%016" PRIx64 " agent=\"%s\" message=\"request completed\"\n",
                    draw(seed, 60), draw(seed, 1000), PICK(seed, levels), PICK(seed, services),
                    draw(seed, 24), draw(seed, 8), draw(seed, 256), PICK(seed, methods),
                    PICK(seed, paths), draw(seed, 100000), PICK(seed, statuses), draw(seed, 20000),
                    draw(seed, 250), next_bits(seed), PICK(seed, agents));
}

static size_t write_noise(uint64_t *seed, char line[LINE_BYTES])
{
    uint64_t bits = next_bits(seed);

    memcpy(line, &bits, sizeof(bits));
    return sizeof(bits);
}

void payload_fill(enum load_payload payload, uint64_t *seed, uint8_t *value, size_t size)
{
    char line[LINE_BYTES];

    for (size_t filled = 0, length; filled < size; filled += length) {
        length = payload == LOAD_LOG_LINES ? write_log_line(seed, line) : write_noise(seed, line);
        memcpy(value + filled, line, MIN(length, size - filled));
    }
}
