/*
 * Uses libcurl's multi interface, though for one request at a time, so that the caller can read a
 * stream piece by piece and can abandon a request.
 */
#include "gateway_http.h"

enum { REPLY_MAX_BYTES = 256 * MIB, CONNECT_TIMEOUT_MS = 1000 };

static size_t gather(char *bytes, size_t unit, size_t count, void *argument)
{
    byte_vector *received = argument;

    if (received->count > REPLY_MAX_BYTES)
        return 0;
    pack_bytes(received, slice_of(bytes, unit * count));
    return unit * count;
}

static void open_handles(struct http_client *http, const struct etcd_config *config)
{
    CURL *curl = http->curl = curl_easy_init();

    http->multi = curl_multi_init();
    CHECK(curl != NULL && http->multi != NULL);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    /* Without this, ending a request would wait for a name server that does not answer. */
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* not one that the environment names */
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, gather);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &http->received);
    curl_easy_setopt(curl, CURLOPT_SSLCERT, config->certificate_path);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, config->key_path);
    if (config->ca_path != NULL) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, config->ca_path);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
}

static void set_headers(struct http_client *http)
{
    curl_slist_free_all(http->headers);
    /* A member that has lost its quorum then says so, instead of falling silent. */
    http->headers = curl_slist_append(NULL, "Grpc-Metadata-Hasleader: true");
    http->headers = curl_slist_append(http->headers, "Content-Type: application/json");
    http->headers = curl_slist_append(http->headers, "Expect:");
    if (http->token != NULL) {
        char *header = memory_format("Authorization: %s", http->token);

        http->headers = curl_slist_append(http->headers, header);
        free(header);
    }
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, http->headers);
}

void http_start(struct http_client *http, const struct etcd_config *config, const char *url,
                const json_t *body)
{
    http_stop(http);
    if (http->curl == NULL)
        open_handles(http, config);
    set_headers(http);
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    if (body == NULL) {
        curl_easy_setopt(http->curl, CURLOPT_HTTPGET, 1L);
    } else {
        char *text = json_dumps(body, JSON_COMPACT);

        CHECK(text != NULL);
        curl_easy_setopt(http->curl, CURLOPT_COPYPOSTFIELDS, text);
        free(text);
    }
    http->received.count = 0;
    http->problem[0] = '\0';
    http->result = CURLE_OK;
    http->is_running = true;
    CHECK(curl_multi_add_handle(http->multi, http->curl) == CURLM_OK);
}

void http_receive(struct http_client *http, int wait_ms)
{
    int count;

    if (!http->is_running)
        return;
    curl_multi_poll(http->multi, NULL, 0, wait_ms, NULL);
    curl_multi_perform(http->multi, &count);

    const CURLMsg *ending = curl_multi_info_read(http->multi, &count);

    if (ending != NULL) {
        http->result = ending->data.result;
        http_stop(http);
    }
}

void http_stop(struct http_client *http)
{
    if (http->is_running)
        curl_multi_remove_handle(http->multi, http->curl);
    http->is_running = false;
}

long http_status(const struct http_client *http)
{
    long status = 0;

    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

bool http_was_sent(const struct http_client *http)
{
    long sent_bytes = 0;

    curl_easy_getinfo(http->curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
    return sent_bytes > 0 && http->result != CURLE_COULDNT_CONNECT;
}

void http_free(struct http_client *http)
{
    http_stop(http);
    curl_easy_cleanup(http->curl);
    curl_multi_cleanup(http->multi);
    curl_slist_free_all(http->headers);
    free(http->token);
    VECTOR_FREE(&http->received);
}
