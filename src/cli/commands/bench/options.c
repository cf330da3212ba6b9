#include "bench.h"

#include <getopt.h>
#include <strings.h>

const char bench_help[] =
    "Usage: millrace bench MODE [OPTION]...\n"
    "Puts load on any Kafka broker or cluster, and measures it.\n"
    "\n"
    "Modes:\n"
    "  produce     write records, then read them back and check them\n"
    "  fetch       read an existing topic from its start to its present end\n"
    "  end-to-end  produce, with consumers following; times each batch to its arrival\n"
    "\n"
    "Where:\n"
    "  -b, --bootstrap-server LIST   HOST:PORT, or several with commas (localhost:9092)\n"
    "  -t, --topic NAME              use this topic, creating it if need be, and keep it\n"
    "                                (default: a new topic, deleted at the end)\n"
    "      --append                  allow writing to a topic that already exists\n"
    "      --timeout TIME            the longest wait for a broker (30s)\n"
    "      --command-config FILE     client properties for TLS, SASL and the client id\n"
    "      --command-property K=V    one such property; may be repeated\n"
    "      --override dpdk.KEY=VALUE connect through DPDK, with the broker's settings for it;\n"
    "                                each thread takes a queue pair\n"
    "\n"
    "A topic that has to be created:\n"
    "      --partitions N            (16)\n"
    "      --replication-factor N    (the broker's default)\n"
    "      --retain SIZE|all         set retention to keep about this much in all (8GiB);\n"
    "                                Kafka applies it only every five minutes by default\n"
    "      --topic-config KEY=VALUE  any topic setting; may be repeated\n"
    "\n"
    "What:\n"
    "      --record-size SIZE        of each value; records have no key (1KiB)\n"
    "      --batch-size SIZE         before compression; at least one record (64KiB)\n"
    "      --batches-per-request N   each for a different partition (1)\n"
    "      --codec NAME              none, gzip, snappy, lz4 or zstd (none)\n"
    "      --payload random|log      random bytes, or lines of an access log (random)\n"
    "      --acks 0|1|all            (all)\n"
    "      --producers N             idempotent, each connected to every leader (4)\n"
    "      --in-flight N             requests awaited on each connection (5)\n"
    "      --consumers N             each reads every partition, without a group (1)\n"
    "      --groups N                each commits offsets for up to 16 partitions once a\n"
    "                                second, on its own connection; deleted at the end (0)\n"
    "      --threads N               (1)\n"
    "\n"
    "How much (with neither limit, producing stops after 10s or 4 GB):\n"
    "      --duration TIME\n"
    "      --records N               rounded up to whole batches\n"
    "      --rate N                  records a second (as fast as the broker goes);\n"
    "                                latency runs from each batch's scheduled time\n"
    "      --warm-up TIME            load that comes first and is not counted (0s)\n"
    "\n"
    "Output:\n"
    "      --no-check                skip the read-back check, as --acks 0 does\n"
    "      --json                    print the result as JSON\n"
    "      --histogram               add [ms, count] pairs to it, for merging runs' latencies\n"
    "  -q, --quiet                   no progress on standard error\n"
    "      --checkpoints             for scripts: print `start` before the load and `end`\n"
    "                                after it, and each time wait for a line of input\n"
    "\n"
    "SIZE is bytes, or takes KiB, MiB, GiB, kB, MB or GB. N may take k or M. TIME is\n"
    "seconds, or takes ms, s, m or h. A broker's error or a change of leader ends the\n"
    "run: nothing is retried. Ctrl-C prints the result so far. SIGUSR1 ends the load as\n"
    "if its time were up. The exit status is 1 for a failure, and 2 for bad usage.\n"
    "\n"
    "Examples:\n"
    "  millrace bench produce --batch-size 1MiB --duration 30\n"
    "  millrace bench end-to-end --rate 50k --warm-up 5 --duration 60 --json\n"
    "  millrace bench produce --rate 10k --groups 1000\n"
    "  millrace bench fetch -b broker:9092 -t logs --consumers 3\n";

const char *const bench_mode_names[] = {"produce", "fetch", "end-to-end", NULL};
const char *const bench_payload_names[] = {"random", "log", NULL};

#define WEEK_MS ((int64_t)7 * 24 * 3600 * 1000)
#define DEFAULT_LIMIT_BYTES ((int64_t)4e9)
#define AT(field) offsetof(struct bench_options, field)

enum { DEFAULT_LIMIT_MS = 10000, MAX_REQUEST_BYTES = GIB, FIRST_LONG = 256 };

/* The modes in which an option means something. */
enum {
    PRODUCING = 1 << LOAD_PRODUCE | 1 << LOAD_END_TO_END,
    CONSUMING = 1 << LOAD_FETCH | 1 << LOAD_END_TO_END,
    ALWAYS = PRODUCING | CONSUMING,
};

struct unit {
    const char *suffix;
    double scale;
};

static const struct unit counts[] = {{"", 1}, {"k", 1e3}, {"M", 1e6}, {NULL}};
static const struct unit times[] = {{"", 1e3},  {"ms", 1},   {"s", 1e3},
                                    {"m", 6e4}, {"h", 36e5}, {NULL}};
static const struct unit sizes[] = {{"", 1},      {"B", 1},    {"KiB", KIB}, {"MiB", MIB},
                                    {"GiB", GIB}, {"K", KIB},  {"M", MIB},   {"G", GIB},
                                    {"kB", 1e3},  {"MB", 1e6}, {"GB", 1e9},  {NULL}};

/* Those after NO_CHECK take a value. */
enum bench_option_kind {
    FLAG,
    NO_CHECK,
    TEXT,
    NUMBER,
    RETAIN,
    ACKS,
    CODEC,
    PAYLOAD,
    SETTING,
    OVERRIDE,
    PROPERTY
};

struct bench_option {
    const char *name;
    int modes;
    enum bench_option_kind kind;
    size_t field;
    const struct unit *units;
    int64_t least, most;
};

static const struct bench_options defaults = {
    .threads = 1,
    .plan.timeout_ms = 30000,
    .plan.partitions = 16,
    .plan.replication_factor = -1,
    .plan.retain_bytes = 8 * GIB,
    .plan.producers = 4,
    .plan.consumers = 1,
    .plan.record_bytes = KIB,
    .plan.batch_bytes = 64 * KIB,
    .plan.batches_per_request = 1,
    .plan.in_flight = 5,
    .plan.acks = -1,
    .plan.check = true,
};

/* Of the table's first entries. */
static const char short_forms[] = "btqh";

static const struct bench_option table[] = {
    {"bootstrap-server", ALWAYS, TEXT, AT(client.servers)},
    {"topic", ALWAYS, TEXT, AT(plan.topic)},
    {"quiet", ALWAYS, FLAG, AT(quiet)},
    {"help", ALWAYS, FLAG, AT(help)},
    {"append", PRODUCING, FLAG, AT(plan.append)},
    {"timeout", ALWAYS, NUMBER, AT(plan.timeout_ms), times, 10, WEEK_MS},
    {"override", ALWAYS, OVERRIDE},
    {"command-config", ALWAYS, TEXT, AT(client.client_file)},
    {"command-property", ALWAYS, PROPERTY},
    {"partitions", PRODUCING, NUMBER, AT(plan.partitions), counts, 1, 1000000},
    {"replication-factor", PRODUCING, NUMBER, AT(plan.replication_factor), counts, 1, INT16_MAX},
    {"retain", PRODUCING, RETAIN, AT(plan.retain_bytes), sizes, MIB, MIB *GIB},
    {"topic-config", PRODUCING, SETTING},
    {"record-size", PRODUCING, NUMBER, AT(plan.record_bytes), sizes, 1, 64 * MIB},
    {"batch-size", PRODUCING, NUMBER, AT(plan.batch_bytes), sizes, 0, 64 * MIB},
    {"batches-per-request", PRODUCING, NUMBER, AT(plan.batches_per_request), counts, 1, 100000},
    {"codec", PRODUCING, CODEC},
    {"payload", PRODUCING, PAYLOAD},
    {"acks", PRODUCING, ACKS},
    {"producers", PRODUCING, NUMBER, AT(plan.producers), counts, 1, 100000},
    {"in-flight", PRODUCING, NUMBER, AT(plan.in_flight), counts, 1, 1024},
    {"consumers", CONSUMING, NUMBER, AT(plan.consumers), counts, 1, 10000},
    {"groups", PRODUCING, NUMBER, AT(plan.groups), counts, 0, 10000},
    {"threads", ALWAYS, NUMBER, AT(threads), counts, 1, 1024},
    {"duration", ALWAYS, NUMBER, AT(plan.duration_ms), times, 1, WEEK_MS},
    {"records", PRODUCING, NUMBER, AT(plan.records), counts, 1, (int64_t)1e15},
    {"rate", PRODUCING, NUMBER, AT(plan.records_per_second), counts, 1, (int64_t)1e10},
    {"warm-up", ALWAYS, NUMBER, AT(plan.warm_up_ms), times, 0, WEEK_MS},
    {"no-check", PRODUCING, NO_CHECK},
    {"json", ALWAYS, FLAG, AT(json)},
    {"histogram", ALWAYS, FLAG, AT(histogram)},
    {"checkpoints", ALWAYS, FLAG, AT(checkpoints)},
};

static bool set_number(const struct bench_option *option, int64_t *field, const char *text,
                       struct error *error)
{
    char *suffix;
    double value = strtod(text, &suffix);
    const struct unit *unit = option->units;

    while (unit->suffix != NULL && strcasecmp(unit->suffix, suffix) != 0)
        unit++;
    if (suffix == text || unit->suffix == NULL)
        return error_set(error, "it is not a number with a known unit");
    value *= unit->scale;
    if (!(value >= (double)option->least && value <= (double)option->most))
        return error_set(error, "it must be from %" PRId64 " to %" PRId64 "%s", option->least,
                         option->most, option->units == times ? " ms" : "");
    *field = (int64_t)(value + 0.5);
    return true;
}

static int find_name(const char *const *names, const char *text)
{
    for (int i = 0; names[i] != NULL; i++)
        if (strcmp(names[i], text) == 0)
            return i;
    return -1;
}

static bool set_acks(struct load_plan *plan, const char *text, struct error *error)
{
    static const char *const names[] = {"0", "1", "all", "-1", NULL};
    int found = find_name(names, text);

    plan->acks = found < 2 ? found : -1;
    return found >= 0 || error_set(error, "it must be 0, 1 or all");
}

static bool set_payload(struct load_plan *plan, const char *text, struct error *error)
{
    int found = find_name(bench_payload_names, text);

    plan->payload = MAX(found, 0);
    return found >= 0 || error_set(error, "it must be random or log");
}

static bool add_setting(struct bench_options *options, const char *text, struct error *error)
{
    const char *equals = strchr(text, '=');

    if (equals == NULL || equals == text)
        return error_set(error, "it must be KEY=VALUE");
    VECTOR_PUSH(&options->settings,
                (struct load_setting){slice_of(text, equals - text), slice_of_text(equals + 1)});
    return true;
}

static bool set_option(struct bench_options *options, const struct bench_option *option,
                       const char *text, struct error *error)
{
    void *field = (char *)options + option->field;

    switch (option->kind) {
    case FLAG:
        *(bool *)field = true;
        return true;
    case NO_CHECK:
        options->plan.check = false;
        return true;
    case TEXT:
        *(const char **)field = text;
        return *text != '\0' || error_set(error, "it is empty");
    case RETAIN:
        *(int64_t *)field = -1;
        return strcmp(text, "all") == 0 || set_number(option, field, text, error);
    case NUMBER:
        return set_number(option, field, text, error);
    case ACKS:
        return set_acks(&options->plan, text, error);
    case CODEC:
        return batch_codec_parse(slice_of_text(text), &options->plan.codec) ||
               error_set(error, "it must be none, gzip, snappy, lz4 or zstd");
    case PAYLOAD:
        return set_payload(&options->plan, text, error);
    case OVERRIDE:
        VECTOR_PUSH(&options->overrides, text);
        return true;
    case PROPERTY:
        VECTOR_PUSH(&options->client.client_properties, text);
        return (*text != '=' && strchr(text, '=') != NULL) ||
               error_set(error, "it must be KEY=VALUE");
    default:
        return add_setting(options, text, error);
    }
}

static bool read_options(int argc, char **argv, struct bench_options *options, bool *given,
                         struct error *error)
{
    struct option long_options[COUNT_OF(table) + 1] = {0};

    /* Distinct values, or getopt would take an ambiguous abbreviation for its first match. */
    for (size_t i = 0; i < COUNT_OF(table); i++)
        long_options[i] =
            (struct option){table[i].name, table[i].kind > NO_CHECK, NULL, FIRST_LONG + (int)i};
    for (int key; (key = getopt_long(argc, argv, ":b:t:qh", long_options, NULL)) != -1;) {
        if (key == ':')
            return error_set(error, "%s needs a value", argv[optind - 1]);
        if (key == '?' && optopt > 0 && optopt < FIRST_LONG)
            return error_set(error, "unknown option -%c", optopt);
        if (key == '?')
            return error_set(error, "unknown option %s", argv[optind - 1]);

        size_t index =
            key >= FIRST_LONG ? key - FIRST_LONG : strchr(short_forms, key) - short_forms;

        given[index] = true;
        if (!set_option(options, &table[index], optarg, error))
            return error_wrap(error, "--%s \"%s\"", table[index].name, optarg);
    }
    return true;
}

static bool read_mode(int count, char **words, enum load_mode *mode, struct error *error)
{
    int found = count > 0 ? find_name(bench_mode_names, words[0]) : -1;

    if (found < 0)
        return error_set(error, "the mode must be produce, fetch or end-to-end");
    *mode = found;
    return count == 1 || error_set(error, "unexpected argument \"%s\"", words[1]);
}

static bool complete_plan(struct load_plan *plan, struct error *error)
{
    if (plan->mode == LOAD_FETCH) {
        plan->producers = 0;
        plan->check = false;
        return plan->topic != NULL || error_set(error, "fetch needs --topic");
    }
    if (plan->mode == LOAD_PRODUCE)
        plan->consumers = 0;
    if (plan->acks == 0)
        plan->check = false;
    if (plan->duration_ms == 0 && plan->records == 0) {
        plan->duration_ms = DEFAULT_LIMIT_MS;
        plan->records = DEFAULT_LIMIT_BYTES / plan->record_bytes;
    }
    if (plan->producers * plan->partitions > LOAD_MAX_LANES)
        return error_set(error, "producers times partitions may be at most %d", LOAD_MAX_LANES);
    return plan->batches_per_request * MAX(plan->batch_bytes, plan->record_bytes) <=
               MAX_REQUEST_BYTES ||
           error_set(error, "a request may hold at most 1 GiB of batches");
}

bool bench_parse_options(int argc, char **argv, struct bench_options *options, struct error *error)
{
    struct load_plan *plan = &options->plan;
    bool given[COUNT_OF(table)] = {0};

    *options = defaults;
    if (!read_options(argc, argv, options, given, error))
        return false;
    if (options->help)
        return true;
    if (!read_mode(argc - optind, argv + optind, &plan->mode, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (given[i] && !(table[i].modes & 1 << plan->mode))
            return error_set(error, "--%s does not apply to %s", table[i].name,
                             bench_mode_names[plan->mode]);
    plan->settings = options->settings.items;
    plan->setting_count = options->settings.count;
    return complete_plan(plan, error);
}
