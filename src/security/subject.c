/* Writes a certificate's subject in the form of RFC 2253. Shards run it, once for a connection. */
#include "subject.h"

#include "millrace/base/memory.h"
#include "millrace/base/packing.h"

#include <openssl/x509.h>

/* Java writes any other attribute as its number, with the value in hexadecimal. */
static const char *keyword_of(const ASN1_OBJECT *type)
{
    static const struct {
        int id;
        const char *keyword;
    } keywords[] = {
        {NID_commonName, "CN"},        {NID_countryName, "C"},
        {NID_localityName, "L"},       {NID_stateOrProvinceName, "ST"},
        {NID_organizationName, "O"},   {NID_organizationalUnitName, "OU"},
        {NID_streetAddress, "STREET"}, {NID_domainComponent, "DC"},
        {NID_userId, "UID"},
    };
    int id = OBJ_obj2nid(type);

    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (keywords[i].id == id)
            return keywords[i].keyword;
    return NULL;
}

static void write_number(byte_vector *out, const ASN1_OBJECT *type)
{
    int size = MAX(OBJ_obj2txt(NULL, 0, type, true), 0) + 1;
    char *text = memory_zeroed(1, size);

    OBJ_obj2txt(text, size, type, true);
    pack_bytes(out, slice_of_text(text));
    free(text);
}

static void write_hexadecimal(byte_vector *out, const ASN1_STRING *value)
{
    static const char digits[] = "0123456789abcdef";
    uint8_t *encoded = NULL;
    int size = i2d_ASN1_PRINTABLE(value, &encoded);

    VECTOR_PUSH(out, '#');
    for (int i = 0; i < size; i++) {
        VECTOR_PUSH(out, digits[encoded[i] >> 4]);
        VECTOR_PUSH(out, digits[encoded[i] & 0xf]);
    }
    OPENSSL_free(encoded);
}

/*
 * Gives the length of the UTF-8 character that starts `bytes`. If there is none, it gives the
 * number of bytes that Java replaces with one U+FFFD, negated.
 */
static int measure_character(struct slice bytes)
{
    uint8_t lead = bytes.data[0];

    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return -1;

    int wanted = 2 + (lead >= 0xe0) + (lead >= 0xf0), found = 1;
    uint8_t second = bytes.size > 1 ? bytes.data[1] : 0;

    if ((lead == 0xe0 && second < 0xa0) || (lead == 0xf0 && second < 0x90) ||
        (lead == 0xf4 && second >= 0x90))
        return -1;
    while (found < wanted && (size_t)found < bytes.size && (bytes.data[found] & 0xc0) == 0x80)
        found++;

    bool is_surrogate = lead == 0xed && second >= 0xa0;

    return found == wanted && !is_surrogate ? found : -found;
}

/* Java escapes these two characters at the start and at the end of a value. */
static bool is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\r';
}

static void write_text(byte_vector *out, struct slice text)
{
    size_t start = 0, end = text.size;

    while (start < end && is_blank(text.data[start]))
        start++;
    while (end > start && is_blank(text.data[end - 1]))
        end--;
    for (size_t i = 0; i < text.size;) {
        int length = measure_character(slice_skip(text, i));

        if (length < 0) {
            pack_bytes(out, slice_of_text("\xef\xbf\xbd"));
        } else if (text.data[i] == '\0') {
            pack_bytes(out, slice_of_text("\\00"));
        } else {
            if (i < start || i >= end || strchr("\"#+,;<=>\\", text.data[i]) != NULL)
                VECTOR_PUSH(out, '\\');
            pack_bytes(out, slice_of(text.data + i, length));
        }
        i += abs(length);
    }
}

static bool is_text(const ASN1_STRING *value)
{
    return (ASN1_tag2bit(ASN1_STRING_type(value)) &
            (B_ASN1_UTF8STRING | B_ASN1_PRINTABLESTRING | B_ASN1_IA5STRING | B_ASN1_T61STRING |
             B_ASN1_BMPSTRING)) != 0;
}

static void write_attribute(byte_vector *out, const X509_NAME_ENTRY *entry, enum spelling spelling)
{
    const ASN1_OBJECT *type = X509_NAME_ENTRY_get_object(entry);
    const ASN1_STRING *value = X509_NAME_ENTRY_get_data(entry);
    const char *keyword = keyword_of(type);
    uint8_t *decoded = NULL;
    int size = keyword != NULL && is_text(value) ? ASN1_STRING_to_UTF8(&decoded, value) : -1;

    if (keyword != NULL)
        pack_bytes(out, slice_of_text(keyword));
    else
        write_number(out, type);
    VECTOR_PUSH(out, '=');
    if (size < 0)
        write_hexadecimal(out, value);
    else if (spelling == SPELLING_OLDER_JAVA)
        write_text(out, slice_of(ASN1_STRING_get0_data(value), ASN1_STRING_length(value)));
    else
        write_text(out, slice_of(decoded, size));
    OPENSSL_free(decoded);
}

static int rdn_of(const X509_NAME *name, int entry)
{
    return X509_NAME_ENTRY_set(X509_NAME_get_entry(name, entry));
}

/*
 * Java writes the relative distinguished names (RDNs) from last to first, but keeps the order of
 * the attributes within each.
 */
static char *spell_as_java(const X509_NAME *name, enum spelling spelling)
{
    byte_vector out = {0};

    for (int end = X509_NAME_entry_count(name), first; end > 0; end = first) {
        first = end - 1;
        while (first > 0 && rdn_of(name, first - 1) == rdn_of(name, first))
            first--;
        for (int i = first; i < end; i++) {
            if (out.count > 0)
                VECTOR_PUSH(&out, i == first ? ',' : '+');
            write_attribute(&out, X509_NAME_get_entry(name, i), spelling);
        }
    }
    VECTOR_PUSH(&out, '\0');
    return (char *)out.items;
}

static char *spell_as_openssl(const X509_NAME *name)
{
    BIO *text = BIO_new(BIO_s_mem());
    char *bytes = NULL;

    X509_NAME_print_ex(text, name, 0, XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB);

    long size = BIO_get_mem_data(text, &bytes);
    char *subject = memory_format("%.*s", SLICE_PRINT(slice_of(bytes, size)));

    BIO_free(text);
    return subject;
}

char *subject_spell(const X509 *certificate, enum spelling spelling)
{
    const X509_NAME *name = X509_get_subject_name(certificate);

    return spelling == SPELLING_OPENSSL ? spell_as_openssl(name) : spell_as_java(name, spelling);
}
