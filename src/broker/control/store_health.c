/* Sums up whether a shared store works for this broker. The control thread runs it. */
#include "broker/control/internal.h"

const char *control_store_problem(const struct control *control)
{
    const char *problems[] = {
        control->membership.is_failing ? control->membership.error.text : "",
        control->store_watcher.list_problem.text,
        control->store_writer.problem.text,
        control->store_watcher.watch_problem.text,
    };

    for (size_t i = 0; i < COUNT_OF(problems) && control->store->is_shared; i++)
        if (problems[i][0] != '\0')
            return problems[i];
    return NULL;
}
