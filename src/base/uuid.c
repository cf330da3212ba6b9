/* Converts a UUID to and from unpadded base64, one bit at a time. */
#include "millrace/base/uuid.h"

enum { TEXT_LENGTH = 22, BITS = 128, BITS_PER_DIGIT = 6 };

static const char digits[64] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

struct uuid_text uuid_format(struct uuid uuid)
{
    struct uuid_text out = {0};

    for (int i = 0; i < TEXT_LENGTH; i++) {
        int digit = 0;

        for (int bit = i * BITS_PER_DIGIT; bit < (i + 1) * BITS_PER_DIGIT; bit++)
            digit = digit << 1 | (bit < BITS && (uuid.bytes[bit / 8] & 0x80 >> bit % 8));
        out.text[i] = digits[digit];
    }
    return out;
}

bool uuid_parse(struct slice text, struct uuid *uuid)
{
    *uuid = (struct uuid){0};
    if (text.size != TEXT_LENGTH)
        return false;
    for (int bit = 0; bit < BITS; bit++) {
        const char *digit = memchr(digits, text.data[bit / BITS_PER_DIGIT], sizeof(digits));

        if (digit == NULL)
            return false;
        if ((digit - digits) & 0x20 >> bit % BITS_PER_DIGIT)
            uuid->bytes[bit / 8] |= 0x80 >> bit % 8;
    }
    return true;
}
