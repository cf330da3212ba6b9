#include "tls_problem.h"

#include "millrace/base/memory.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

static int note_verdict(int is_good, X509_STORE_CTX *check)
{
    struct tls_clues *clues =
        SSL_get_app_data(X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx()));
    const X509 *certificate = X509_STORE_CTX_get_current_cert(check);

    if (!is_good && clues->refused_subject == NULL && certificate != NULL)
        clues->refused_subject = certificate_subject(certificate);
    return is_good;
}

void tls_gather_clues(struct tls_clues *clues, SSL *session)
{
    SSL_set_app_data(session, clues);
    SSL_set_verify(session, SSL_get_verify_mode(session), note_verdict);
}

void tls_note_input(struct tls_clues *clues, struct slice bytes)
{
    if (clues->has_heard || bytes.size == 0)
        return;
    clues->has_heard = true;
    clues->heard_plain_text = bytes.data[0] != SSL3_RT_HANDSHAKE && bytes.data[0] != SSL3_RT_ALERT;
}

const char *tls_explain_failure(struct tls_clues *clues, const SSL *session)
{
    unsigned long code = ERR_peek_error();
    const char *reason = ERR_reason_error_string(code) ?: "OpenSSL gives no reason";

    if (clues->heard_plain_text)
        return SSL_is_server(session) ? "it sent plain text, and this listener speaks TLS; set its "
                                        "security.protocol to SSL or SASL_SSL"
                                      : "it answered in plain text, so that is no TLS listener";
    if (ERR_GET_REASON(code) == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
        return "it showed no certificate, and ssl.client.auth is required";
    if (clues->text != NULL)
        return clues->text;
    if (clues->refused_subject != NULL)
        clues->text = memory_format("its certificate \"%s\" is refused: %s", clues->refused_subject,
                                    X509_verify_cert_error_string(SSL_get_verify_result(session)));
    else if (ERR_GET_REASON(code) > SSL_AD_REASON_OFFSET)
        clues->text =
            memory_format("it broke TLS off, saying: %s",
                          SSL_alert_desc_string_long(ERR_GET_REASON(code) - SSL_AD_REASON_OFFSET));
    else
        clues->text = memory_format("TLS failed: %s", reason);
    return clues->text;
}

const char *tls_explain_departure(const struct tls_clues *clues, const SSL *session)
{
    if (clues->was_shut_down)
        return NULL;
    if (!SSL_is_server(session))
        return "it left during the TLS handshake, so it may be no TLS listener";
    return clues->has_heard ? "it left during the TLS handshake, perhaps for not trusting this "
                              "broker's certificate"
                            : NULL;
}

void tls_clues_free(struct tls_clues *clues)
{
    free(clues->refused_subject);
    free(clues->text);
}
