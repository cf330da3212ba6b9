/* Collects findings, and reads the small files of /sys and /proc that the checks go by. */
#include "internal.h"

#include <glob.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

void host_report_add(struct host_report *report, struct host_finding finding)
{
    VECTOR_PUSH(&report->findings, finding);
}

void host_report_free(struct host_report *report)
{
    VECTOR_FREE(&report->findings);
    arena_free(&report->arena);
}

const char *host_report_read(struct host_report *report, const char *path)
{
    FILE *file = fopen(path, "re");
    char line[4096];

    if (file == NULL || fgets(line, sizeof(line), file) == NULL)
        line[0] = '\0';
    if (file != NULL)
        fclose(file);
    return TEXT(report, "%.*s", (int)strcspn(line, "\n"), line);
}

int64_t host_report_read_number(struct host_report *report, const char *path, int64_t otherwise)
{
    const char *text = host_report_read(report, path);

    return text[0] != '\0' ? strtoll(text, NULL, 0) : otherwise;
}

const char *host_report_read_link(struct host_report *report, const char *path)
{
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof(target) - 1);

    target[MAX(length, 0)] = '\0';
    return TEXT(report, "%s", basename(target));
}

const char **host_report_glob(struct host_report *report, const char *pattern)
{
    glob_t found = {0};

    glob(pattern, 0, NULL, &found);

    const char **paths = ARENA_NEW(&report->arena, const char *, found.gl_pathc + 1);

    for (size_t i = 0; i < found.gl_pathc; i++)
        paths[i] = TEXT(report, "%s", found.gl_pathv[i]);
    globfree(&found);
    return paths;
}

const char *host_report_quote(struct host_report *report, const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-";
    char *quoted = ARENA_NEW(&report->arena, char, 4 * strlen(text) + sizeof("''")), *out = quoted;

    if (text[strspn(text, plain)] == '\0')
        return text;
    for (*out++ = '\''; *text != '\0'; text++)
        out = *text == '\'' ? stpcpy(out, "'\\''") : mempcpy(out, text, 1);
    *out = '\'';
    return quoted;
}

bool has_capability(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    syscall(SYS_capget, &header, sets);
    return sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}
