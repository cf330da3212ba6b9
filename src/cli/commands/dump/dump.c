/*
 * `millrace dump`: its options, and the choice of files. It reads them directly, and may run while
 * a broker is writing them.
 */
#include "dump.h"

#include "cli/commands.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static const char help[] =
    "Usage: millrace dump [OPTION]... FILE|FOLDER...\n"
    "Prints and checks .log, .index and .timeindex files, as kafka-dump-log.sh does. Given a\n"
    "partition's folder, it takes all such files in it. It needs no broker, and changes nothing.\n"
    "\n"
    "Every checksum and record is checked. Damage is reported with its position in the file, and\n"
    "the exit status is then 1.\n"
    "\n"
    "Options:\n"
    "  --files LIST                  more paths, separated by commas\n"
    "  --deep-iteration              print a line for each record, as well as for each batch\n"
    "  --print-data-log              also print each record's key and value\n"
    "  --skip-record-metadata        print only the key and value of each record\n"
    "  --offsets-decoder             decode keys and values as those of __consumer_offsets\n"
    "  --max-bytes N                 read at most this much of each .log file\n"
    "  --verify-index-only           check indexes without printing their entries\n"
    "  --index-sanity-check          the same as --verify-index-only\n"
    "  --json                        print each line as a JSON object\n"
    "\n"
    "Examples:\n"
    "  millrace dump ~/.local/share/millrace/logs-0 > /dev/null && echo sound\n"
    "  millrace dump --files logs-0/00000000000000000000.log --print-data-log\n"
    "  millrace dump --offsets-decoder __consumer_offsets-7/*.log\n";

#define AT(member) .field = offsetof(struct dump_options, member)

static const char no_decoder[] = "only __consumer_offsets can be decoded";

static const struct tool_option table[] = {
    {"files", OPTION_LIST, AT(files)},
    {"deep-iteration", OPTION_FLAG, AT(records)},
    {"print-data-log", OPTION_FLAG, AT(data)},
    {"skip-record-metadata", OPTION_FLAG, AT(skip_record_metadata)},
    {"offsets-decoder", OPTION_FLAG, AT(offsets_decoder)},
    {"max-bytes", OPTION_NUMBER, AT(max_bytes), .most = INT64_MAX},
    {"verify-index-only", OPTION_FLAG, AT(verify_index_only)},
    {"index-sanity-check", OPTION_FLAG, AT(verify_index_only)},
    {"json", OPTION_FLAG, AT(common.json)},
    {"max-message-size", OPTION_UNSUPPORTED, .text = "batches of any size are read"},
    {"cluster-metadata-decoder", OPTION_UNSUPPORTED, .text = no_decoder},
    {"key-decoder-class", OPTION_UNSUPPORTED, .text = no_decoder},
    {"remote-log-metadata-decoder", OPTION_UNSUPPORTED, .text = no_decoder},
    {"share-group-state-decoder", OPTION_UNSUPPORTED, .text = no_decoder},
    {"transaction-log-decoder", OPTION_UNSUPPORTED, .text = no_decoder},
    {"value-decoder-class", OPTION_UNSUPPORTED, .text = no_decoder},
};

enum file_kind { FILE_OTHER, FILE_LOG, FILE_INDEX, FILE_TIME_INDEX };

static enum file_kind kind_of(const char *path)
{
    static const char *const endings[] = {
        [FILE_LOG] = ".log", [FILE_INDEX] = ".index", [FILE_TIME_INDEX] = ".timeindex"};
    const char *ending = strrchr(basename(path), '.');

    for (enum file_kind kind = FILE_LOG; ending != NULL && kind <= FILE_TIME_INDEX; kind++)
        if (strcmp(ending, endings[kind]) == 0)
            return kind;
    return FILE_OTHER;
}

static int is_segment_file(const struct dirent *entry)
{
    return kind_of(entry->d_name) != FILE_OTHER;
}

static bool is_newest_segment(const char *folder, const char *name)
{
    DIR *listing = opendir(folder);
    bool newest = listing != NULL;

    for (const struct dirent *entry; newest && (entry = readdir(listing)) != NULL;)
        newest = kind_of(entry->d_name) != FILE_LOG || strcmp(entry->d_name, name) <= 0;
    if (listing != NULL)
        closedir(listing);
    return newest;
}

/*
 * A segment that has rolled is sealed by its shard's next checkpoint. Which shard owns it is not on
 * disk, so it may be unsealed if any shard's checkpoint is no newer than it.
 */
static bool awaits_checkpoint(DIR *checkpoints, const char *path)
{
    struct stat segment, checkpoint;

    if (stat(path, &segment) != 0)
        return false;
    for (const struct dirent *entry; (entry = readdir(checkpoints)) != NULL;)
        if (strncmp(entry->d_name, "checkpoint-", strlen("checkpoint-")) == 0 &&
            fstatat(dirfd(checkpoints), entry->d_name, &checkpoint, 0) == 0 &&
            checkpoint.st_mtime <= segment.st_mtime)
            return true;
    return false;
}

bool dump_may_be_unsealed(const char *path)
{
    const char *name = basename(path);
    char *folder = memory_format("%.*s.", (int)(name - path), path);
    char *own_folder = memory_format("%s/../millrace", folder);
    DIR *checkpoints = opendir(own_folder);
    bool unsealed = checkpoints != NULL && kind_of(name) == FILE_LOG &&
                    (is_newest_segment(folder, name) || awaits_checkpoint(checkpoints, path));

    if (checkpoints != NULL)
        closedir(checkpoints);
    free(own_folder);
    free(folder);
    return unsealed;
}

static void dump_one(const struct dump_options *options, const char *path)
{
    /* Files such as .log.cut and .log.damaged hold batches too. */
    enum file_kind kind = strstr(basename(path), ".log.") != NULL ? FILE_LOG : kind_of(path);
    struct dump_file file;
    struct error error;
    bool ok = dump_file_open(&file, path, &error) &&
              (kind != FILE_OTHER || error_set(&error, "it is not a .log, .index or .timeindex"));

    if (ok && !options->common.json)
        output_line("Dumping %s", path);
    if (!ok || !(kind == FILE_LOG ? dump_log(options, &file, &error)
                                  : dump_index(options, &file, kind == FILE_TIME_INDEX, &error)))
        output_problem("%s: %s", path, error.text);
    dump_file_close(&file);
}

static void dump_path(const struct dump_options *options, const char *path)
{
    struct dirent **entries;
    int count = scandir(path, &entries, is_segment_file, alphasort);

    if (count < 0 && (errno == ENOTDIR || errno == ENOENT))
        dump_one(options, path);
    else if (count <= 0)
        output_problem("%s: %s", path,
                       count < 0 ? strerror(errno)
                                 : "it has no segments; name a partition's folder");
    for (int i = 0; i < count; i++) {
        char *inner = memory_format("%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/",
                                    entries[i]->d_name);

        if (!ferror(stdout))
            dump_one(options, inner);
        free(inner);
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}

static bool check(struct common_options *common, struct error *error)
{
    struct dump_options *options = (struct dump_options *)common;

    options->data |= options->offsets_decoder || options->skip_record_metadata;
    options->records |= options->data;
    return options->files.count > 0 || error_set(error, "name a file or a partition's folder");
}

static bool run(struct common_options *common, struct error *error)
{
    const struct dump_options *options = (struct dump_options *)common;

    (void)error;
    VECTOR_EACH(list, &options->files) {
        /* A path that exists is not split, since a comma may be part of its name. */
        json_t *paths = access(*list, F_OK) == 0 ? json_pack("[o]", json_string_nocheck(*list))
                                                 : tool_split(*list, ',');

        EACH_JSON(path, paths)
            dump_path(options, json_string_value(path));
        json_decref(paths);
    }
    return true;
}

int command_dump(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table,
                   .option_count = COUNT_OF(table),
                   .offline = true,
                   .operand = &table[0]},
        .check = check,
        .run = run,
    };
    struct dump_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
