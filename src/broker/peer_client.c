/*
 * The connection itself, with its TLS and SASL, is millrace/net/peer.h. A request's correlation id
 * is its API key, which is all that is needed to decode the reply, since replies come in order.
 */
#include "peer_client.h"

#include "internal.h"
#include "millrace/base/bytes.h"
#include "millrace/net/peer.h"

#define CLIENT_ID "millrace-replica"

enum {
    FETCH_VERSION = 12,
    /* The room in a fetch's reply for all but the records. */
    FETCH_OVERHEAD_BYTES = 64 * MIB,
};

static int16_t version_of(enum api_key api)
{
    return api == API_FETCH ? FETCH_VERSION : 0;
}

/* The memory that a reply may take once decoded. Records and strings stay in the frame. */
static size_t decoded_max_bytes(enum api_key api)
{
    return api == API_FETCH ? 2 * (size_t)FETCH_OVERHEAD_BYTES : MIB;
}

static void on_received(void *owner, struct slice frame)
{
    struct peer_client *client = owner;
    struct wire_reader reader =
        wire_reader_of(frame, &client->reply_arena, decoded_max_bytes(client->api));
    int32_t correlation_id;

    if (load_i32(frame.data) != (int32_t)client->api)
        peer_next(client->peer);
    else if (response_decode(&reader, kafka_api_find(client->api), version_of(client->api),
                             &correlation_id, client->reply))
        client->replied(client);
    else
        client->failed(client, "its reply is malformed");
}

static void on_failed(void *owner, const char *reason)
{
    struct peer_client *client = owner;

    client->failed(client, reason);
}

static const struct cluster_member *find_broker(const struct peer_client *client)
{
    return roster_find(client->shard->image->roster, client->broker_id);
}

bool peer_client_open(struct peer_client *client)
{
    struct shard *shard = client->shard;
    const struct config *config = shard->node->config;

    CHECK(loop_is_current(shard->loop));
    if (peer_client_is_open(client))
        return true;

    const struct cluster_member *member = find_broker(client);

    if (member == NULL)
        return false;
    client->run = member->identity.run;
    if (member->endpoint_count == 0)
        return false;
    client->peer = peer_open(&(struct peer_options){
        .loop = shard->loop,
        .resolver = shard_broker(shard)->options.loops[shard->index].helpers[HELPER_CLEANING],
        .credentials = &shard->node->security->peers,
        .host = (const char *)member->endpoints[member->peer_endpoint].host.data,
        .port = member->endpoints[member->peer_endpoint].port,
        /* A reply's first batch is sent whole, and may be as large as a produce request. */
        .max_frame_bytes = config->replica_fetch_response_bytes + config->socket_request_max_bytes +
                           FETCH_OVERHEAD_BYTES,
        .open_count = &shard_private(shard)->peer_count,
        .owner = client,
        .received = on_received,
        .failed = on_failed,
    });
    return true;
}

bool peer_client_broker_has_restarted(const struct peer_client *client)
{
    const struct cluster_member *member = find_broker(client);

    return member != NULL && member->identity.run != client->run;
}

void peer_client_send(struct peer_client *client, enum api_key api, const void *request,
                      int64_t wait_ms)
{
    struct shard *shard = client->shard;
    struct request_header header = {.api_key = (int16_t)api,
                                    .api_version = version_of(api),
                                    .correlation_id = api,
                                    .client_id = slice_of_text(CLIENT_ID)};

    CHECK(loop_is_current(shard->loop) && peer_client_is_open(client));
    wire_writer_clear(&shard->writer);
    CHECK(request_encode(&shard->writer, &header, request));
    peer_send(client->peer, packed(&shard->writer.bytes),
              wait_ms + shard->node->config->replica_socket_timeout_ms);
}

void peer_client_next(struct peer_client *client)
{
    arena_free(&client->reply_arena);
    peer_next(client->peer);
}

void peer_client_close(struct peer_client *client)
{
    peer_close(client->peer);
    client->peer = NULL;
    arena_free(&client->reply_arena);
}
