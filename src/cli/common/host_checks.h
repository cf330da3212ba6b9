/* Checks of the host. They read, and change nothing; each finding names what would mend it. */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/vector.h"
#include "millrace/config/config.h"

/* A failure is certain to stop the broker. A warning costs speed or safety, or is less sure. */
enum verdict { VERDICT_OK, VERDICT_WARN, VERDICT_FAIL };

struct finding {
    enum verdict verdict;
    const char *topic;
    const char *text;
    const char *remedy; /* a command or a setting; NULL if all is well */
};

/* All zeroes is an empty one. */
struct checkup {
    VECTOR(struct finding) findings;
    struct arena arena; /* has all its text */
};

struct dpdk_needs {
    const struct dpdk_config *config;
    int queue_count;
    int64_t pinned_bytes; /* beside the pools of mbufs */
    const int *cpus;      /* of each queue, or NULL */
};

struct dpdk_needs doctor_dpdk_needs(const struct config *config);

void doctor_check_host(struct checkup *checkup, const struct config *config);
/* With no device set, it says how ready the host is for one. */
void doctor_check_dpdk(struct checkup *checkup, const struct dpdk_needs *needs);

void checkup_free(struct checkup *checkup);
