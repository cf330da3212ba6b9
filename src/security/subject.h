/* The ways in which a certificate's subject is written as text. Any thread may call it. */
#pragma once

#include <openssl/types.h>

enum spelling {
    /* That of Java's X500Principal.getName(), which is what Kafka uses. */
    SPELLING_JAVA,
    /*
     * That of older releases of Java, such as 17.0.15, which read every type of string as UTF-8.
     * It loses characters, so different subjects can come out the same.
     */
    SPELLING_OLDER_JAVA,
    /* That of OpenSSL, which earlier versions of Millrace used. Stored ACLs may still have it. */
    SPELLING_OPENSSL,
};

/* Free the result. */
char *subject_spell(const X509 *certificate, enum spelling spelling);
