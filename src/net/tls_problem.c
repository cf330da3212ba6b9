/*
 * OpenSSL's own errors seldom name the cause, so this also looks at the peer's first byte and at
 * the certificate that was refused.
 */
#include "tls_problem.h"

#include "millrace/base/memory.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

static int note_verdict(int is_good, X509_STORE_CTX *check)
{
    struct tls_diagnosis *diagnosis =
        SSL_get_app_data(X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx()));
    const X509 *certificate = X509_STORE_CTX_get_current_cert(check);

    if (!is_good && diagnosis->refused_subject == NULL && certificate != NULL)
        diagnosis->refused_subject = certificate_subject(certificate);
    return is_good;
}

void tls_diagnosis_attach(struct tls_diagnosis *diagnosis, SSL *session)
{
    SSL_set_app_data(session, diagnosis);
    SSL_set_verify(session, SSL_get_verify_mode(session), note_verdict);
}

void tls_note_input(struct tls_diagnosis *diagnosis, struct slice bytes)
{
    if (diagnosis->has_heard || bytes.size == 0)
        return;
    diagnosis->has_heard = true;
    diagnosis->heard_plain_text =
        bytes.data[0] != SSL3_RT_HANDSHAKE && bytes.data[0] != SSL3_RT_ALERT;
}

const char *tls_explain_failure(struct tls_diagnosis *diagnosis, const SSL *session)
{
    unsigned long code = ERR_peek_error();
    const char *reason = ERR_reason_error_string(code) ?: "OpenSSL gives no reason";

    if (diagnosis->heard_plain_text)
        return SSL_is_server(session) ? "it sent plain text, and this listener speaks TLS; set its "
                                        "security.protocol to SSL or SASL_SSL"
                                      : "it answered in plain text, so that is no TLS listener";
    if (ERR_GET_REASON(code) == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
        return "it showed no certificate, and ssl.client.auth is required";
    if (diagnosis->text != NULL)
        return diagnosis->text;
    if (diagnosis->refused_subject != NULL)
        diagnosis->text =
            memory_format("its certificate \"%s\" is refused: %s", diagnosis->refused_subject,
                          X509_verify_cert_error_string(SSL_get_verify_result(session)));
    else if (ERR_GET_REASON(code) > SSL_AD_REASON_OFFSET)
        diagnosis->text =
            memory_format("it broke TLS off, saying: %s",
                          SSL_alert_desc_string_long(ERR_GET_REASON(code) - SSL_AD_REASON_OFFSET));
    else
        diagnosis->text = memory_format("TLS failed: %s", reason);
    return diagnosis->text;
}

const char *tls_explain_departure(const struct tls_diagnosis *diagnosis, const SSL *session)
{
    if (diagnosis->was_shut_down)
        return NULL;
    if (!SSL_is_server(session))
        return "it left during the TLS handshake, so it may be no TLS listener";
    return diagnosis->has_heard ? "it left during the TLS handshake, perhaps for not trusting this "
                                  "broker's certificate"
                                : NULL;
}

void tls_diagnosis_free(struct tls_diagnosis *diagnosis)
{
    free(diagnosis->refused_subject);
    free(diagnosis->text);
}
