/* One HTTP request to etcd at a time, through libcurl. Each of the store's threads has a client. */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/config/config.h"

#include <curl/curl.h>
#include <jansson.h>

/* All zeroes is a client that has made no request. */
struct http_client {
    CURLM *multi;
    CURL *curl;
    struct curl_slist *headers;
    char *token; /* sent with each request, unless it is NULL; the client frees it */

    /* Of the latest request. */
    bool is_running;
    CURLcode result; /* once it is not running */
    byte_vector received;
    char problem[CURL_ERROR_SIZE];
};

/* Ends any earlier request, and starts to POST the body or, if that is NULL, to GET. */
void http_start(struct http_client *http, const struct etcd_config *config, const char *url,
                const json_t *body);
/* Waits up to so long for more of the reply. */
void http_receive(struct http_client *http, int wait_ms);
/* Ends the request, if it is running. What it has received stays. */
void http_stop(struct http_client *http);

/* 0 until the reply has begun. */
long http_status(const struct http_client *http);
/* False if no byte of the request can have reached the server. */
bool http_was_sent(const struct http_client *http);

void http_free(struct http_client *http);
