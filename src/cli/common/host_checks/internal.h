/* What the checks share. Any text that these functions return lasts as long as the report. */
#pragma once

#include "cli/common/host_checks.h"

#define TEXT(report, ...) ((const char *)arena_format(&(report)->arena, __VA_ARGS__).data)

#define note_ok(report, subject, ...) note(report, SEVERITY_OK, subject, NULL, __VA_ARGS__)
#define note(report, severity, subject, remedy, ...) \
    host_report_add(report,                          \
                    (struct host_finding){severity, subject, TEXT(report, __VA_ARGS__), remedy})

void host_report_add(struct host_report *report, struct host_finding finding);

/* A small file's first line, or "" if it cannot be read. */
const char *host_report_read(struct host_report *report, const char *path);
int64_t host_report_read_number(struct host_report *report, const char *path, int64_t otherwise);
/* The last part of where a link leads, or "". */
const char *host_report_read_link(struct host_report *report, const char *path);
/* The paths that match a pattern, in order, and then NULL. */
const char **host_report_glob(struct host_report *report, const char *pattern);

/* Quotes the text, if need be, so that it is one word of a shell command. */
const char *host_report_quote(struct host_report *report, const char *text);
bool has_capability(int capability);

/* pci.c */
void check_pci_device(struct host_report *report, const struct dpdk_needs *needs);
void describe_pci_readiness(struct host_report *report);
