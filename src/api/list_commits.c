/*
 * ListCommits is Millrace's own API, and only other brokers may call it. It returns the committed
 * offsets that have changed in this broker's groups, so that the caller can work out consumer lag
 * and keep records for protected groups. broker/lag_feed.h describes the cursors and the changes.
 */
#include "api/support/access.h"
#include "handlers.h"
#include "millrace/broker/lag_feed.h"

struct list_commits {
    struct list_commits_request in;
    struct list_commits_response out;
    struct lag_feed commits;
    struct request *request;
};

static void on_collected(struct lag_feed *commits)
{
    struct list_commits *list = CONTAINER_OF(commits, struct list_commits, commits);

    list->out.changes = packed(&commits->page);
    request_resume(list->request);
}

static enum step ask_coordinators(struct request *request)
{
    struct list_commits *list = request_state(request);

    if (request_find_peer(request, list->in.replica_id, list->in.replica_secret) == NULL) {
        request_warn(request, "it asks as broker %d, and has not shown that it is",
                     list->in.replica_id);
        list->out.error_code = KAFKA_CLUSTER_AUTHORIZATION_FAILED;
        return STEP_REPLY;
    }
    list->request = request;
    list->commits = (struct lag_feed){
        .home = request->shard, .cursors = list->in.cursors, .done = on_collected};
    request->pending++;
    lag_feed_collect(&list->commits);
    return STEP_NEXT;
}

static void clean_up(struct request *request)
{
    struct list_commits *list = request_state(request);

    VECTOR_FREE(&list->commits.page);
}

const struct handler list_commits_handler = {HANDLER(list_commits, ask_coordinators, step_reply),
                                             .clean_up = clean_up};
