/* What the checks share. Text that they are given lasts as long as the checkup. */
#pragma once

#include "cli/common/host_checks.h"

#define TEXT(checkup, ...) ((const char *)arena_format(&(checkup)->arena, __VA_ARGS__).data)

#define note_ok(checkup, topic, ...) note(checkup, VERDICT_OK, topic, NULL, __VA_ARGS__)
#define note(checkup, verdict, topic, remedy, ...) \
    checkup_add(checkup, (struct finding){verdict, topic, TEXT(checkup, __VA_ARGS__), remedy})

void checkup_add(struct checkup *checkup, struct finding finding);

/* A small file's first line, or "" if it cannot be read. */
const char *checkup_read(struct checkup *checkup, const char *path);
int64_t checkup_read_number(struct checkup *checkup, const char *path, int64_t otherwise);
/* The last part of where a link leads, or "". */
const char *checkup_read_link(struct checkup *checkup, const char *path);
/* The paths that match a pattern, in order, and then NULL. */
const char **checkup_glob(struct checkup *checkup, const char *pattern);

/* As one word of a shell command. */
const char *checkup_quote(struct checkup *checkup, const char *text);
bool has_capability(int capability);

/* pci.c */
void check_pci_device(struct checkup *checkup, const struct dpdk_needs *needs);
void survey_for_pci(struct checkup *checkup);
