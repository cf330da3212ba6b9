/* One request at a time, so that scrapes cost the shards one census at most. */
#include "exposition.h"
#include "millrace/admin/admin.h"
#include "millrace/base/logger.h"

#include <errno.h>
#include <microhttpd.h>
#include <pthread.h>

enum { CONNECTIONS_MAX = 32, IDLE_SECONDS = 10, PATIENCE_MS = 5000 };

struct admin {
    struct admin_options options;
    struct MHD_Daemon *daemon;

    pthread_mutex_t lock; /* held while the broker is being asked */
    const struct node *node;
    bool is_stopping;

    /* For the server's thread. */
    bool has_entered;
    bool is_asking;
    struct census *census;
};

struct page {
    unsigned status;
    const char *text;
};

static void on_census(struct census *census, void *argument)
{
    struct admin *admin = argument;

    admin->census = census;
    admin->is_asking = false;
}

static void do_nothing(struct timer *timer)
{
    (void)timer;
}

static void await_census(struct admin *admin)
{
    struct timer deadline = {do_nothing};

    loop_turn(admin->options.loop, false);
    timer_start(admin->options.loop, &deadline, PATIENCE_MS);
    while (admin->is_asking && timer_is_running(&deadline))
        loop_turn(admin->options.loop, true);
    timer_stop(admin->options.loop, &deadline);
}

/* NULL if a shard does not answer. Its answer must then come before another is asked for. */
static const struct census *take_census(struct admin *admin, unsigned parts)
{
    if (!admin->has_entered)
        admin->options.enter(admin->options.argument);
    admin->has_entered = true;
    await_census(admin);
    if (admin->is_asking)
        return NULL;
    census_free(admin->census);
    admin->census = NULL;
    admin->is_asking = true;
    census_take(admin->node, admin->options.loop, parts, on_census, admin);
    await_census(admin);
    return admin->census;
}

/* Both health pages name every problem. Only readiness fails for one, as no restart would cure it.
 */
static struct page make_page(struct admin *admin, const char *path, byte_vector *body)
{
    bool is_metrics = strcmp(path, "/metrics") == 0, is_health = strcmp(path, "/healthz") == 0;

    if (!is_metrics && !is_health && strcmp(path, "/readyz") != 0)
        return (struct page){MHD_HTTP_NOT_FOUND, "there are /metrics, /healthz and /readyz\n"};
    if (admin->node == NULL || admin->is_stopping)
        return (struct page){is_health ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE,
                             admin->is_stopping ? "stopping\n" : "starting\n"};

    const struct census *census =
        take_census(admin, is_metrics ? CENSUS_PARTITIONS | CENSUS_CLUSTER : 0);

    if (census == NULL)
        return (struct page){MHD_HTTP_SERVICE_UNAVAILABLE, "a shard does not answer\n"};

    struct health_report health;

    health_report(admin->node, loop_now_ms(admin->options.loop), &health);
    if (is_metrics)
        metrics_write(census, &health, body);
    else
        pack_bytes(body, slice_of_text(health.problems[0] != '\0' ? health.problems : "ok\n"));
    census_free(admin->census);
    admin->census = NULL;
    return (struct page){is_metrics || is_health || health.is_ready ? MHD_HTTP_OK
                                                                    : MHD_HTTP_SERVICE_UNAVAILABLE,
                         ""};
}

// NOLINTBEGIN(readability-non-const-parameter): the library decides
static enum MHD_Result serve(void *argument, struct MHD_Connection *connection, const char *path,
                             const char *method, const char *version, const char *upload,
                             size_t *upload_bytes, void **state)
// NOLINTEND(readability-non-const-parameter)
{
    struct admin *admin = argument;
    struct page page = {MHD_HTTP_METHOD_NOT_ALLOWED, "use GET\n"};
    byte_vector body = {0};

    (void)version, (void)upload, (void)upload_bytes, (void)state;
    pthread_mutex_lock(&admin->lock);
    if (strcmp(method, MHD_HTTP_METHOD_GET) == 0 || strcmp(method, MHD_HTTP_METHOD_HEAD) == 0)
        page = make_page(admin, path, &body);
    pthread_mutex_unlock(&admin->lock);
    pack_bytes(&body, slice_of_text(page.text));

    struct MHD_Response *response =
        MHD_create_response_from_buffer(body.count, body.items, MHD_RESPMEM_MUST_FREE);

    CHECK(response != NULL);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");

    enum MHD_Result result = MHD_queue_response(connection, page.status, response);

    MHD_destroy_response(response);
    return result;
}

struct admin *admin_open(const struct admin_options *options, struct error *error)
{
    struct addresses addresses;

    if (!address_resolve_both(options->config->host, options->config->port, &addresses, error))
        return NULL;

    union address address = addresses.items[0];
    struct admin *admin = NEW(struct admin);

    *admin = (struct admin){*options, .lock = PTHREAD_MUTEX_INITIALIZER};
    admin->daemon = MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                                         (address.any.sa_family == AF_INET6 ? MHD_USE_IPv6 : 0),
                                     0, NULL, NULL, serve, admin, MHD_OPTION_SOCK_ADDR,
                                     &address.any, MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
                                     MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    if (admin->daemon == NULL) {
        error_describe(error, errno, "cannot serve metrics on %s", address_format(address).text);
        free(admin);
        return NULL;
    }
    address_set_port(&address, MHD_get_daemon_info(admin->daemon, MHD_DAEMON_INFO_BIND_PORT)->port);
    logger_info("metrics at http://%s/metrics", address_format(address).text);
    return admin;
}

void admin_watch(struct admin *admin, const struct node *node)
{
    if (admin == NULL)
        return;
    pthread_mutex_lock(&admin->lock);
    admin->node = node;
    pthread_mutex_unlock(&admin->lock);
}

void admin_stop_watching(struct admin *admin)
{
    if (admin == NULL)
        return;
    pthread_mutex_lock(&admin->lock);
    admin->is_stopping = true;
    pthread_mutex_unlock(&admin->lock);
}

void admin_close(struct admin *admin)
{
    if (admin == NULL)
        return;
    MHD_stop_daemon(admin->daemon);
    census_free(admin->census);
    free(admin);
}
