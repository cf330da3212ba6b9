/* With one broker nothing is ever being moved. kafka-topics asks whenever it describes a topic. */
#include "handlers.h"

struct list_reassignments {
    struct list_partition_reassignments_request in;
    struct list_partition_reassignments_response out;
};

static enum step answer(struct request *request)
{
    struct list_reassignments *list = request_state(request);

    list->out.error_message = slice_of(NULL, 0);
    return STEP_REPLY;
}

const struct handler list_partition_reassignments_handler = {HANDLER(list_reassignments, answer)};
