/* The options of `millrace bench`, and how they become a plan for the load generator. */
#include "bench.h"

#include <strings.h>

const char bench_help[] =
    "Usage: millrace bench MODE [OPTION]...\n"
    "Puts load on any Kafka broker or cluster, and measures throughput and latency.\n"
    "\n"
    "Modes:\n"
    "  produce     write records, then read them back and check them\n"
    "  fetch       read an existing topic from its start to its present end\n"
    "  end-to-end  write records while consumers read them, and time each batch to its arrival\n"
    "\n"
    "Where to send the load:\n"
    "  -b, --bootstrap-server LIST   HOST:PORT, or several with commas (default: localhost:9092)\n"
    "  -t, --topic NAME              use this topic, create it if need be, and keep it\n"
    "                                (default: a new topic, which is deleted at the end)\n"
    "      --append                  allow writing to a topic that already exists\n"
    "      --timeout TIME            how long to wait for a broker (default: 30s)\n"
    "      --command-config FILE     client properties for TLS, SASL and the client id\n"
    "      --command-property K=V    one client property; may be repeated\n"
    "      --override dpdk.KEY=VALUE connect through DPDK, with the same dpdk.* settings as a\n"
    "                                broker; each thread uses one of the device's queue pairs\n"
    "\n"
    "If the topic has to be created:\n"
    "      --partitions N            its partitions (default: 16)\n"
    "      --replication-factor N    its replicas (default: the broker's)\n"
    "      --retain SIZE|all         set its retention to keep about this much (default: 8GiB);\n"
    "                                by default, Kafka applies retention only every five minutes\n"
    "      --topic-config KEY=VALUE  any other topic setting; may be repeated\n"
    "\n"
    "The load:\n"
    "      --record-size SIZE        the size of each value; records have no key (default: 1KiB)\n"
    "      --batch-size SIZE         the size of a batch before compression; it always holds at\n"
    "                                least one record (default: 64KiB)\n"
    "      --batches-per-request N   each batch is for a different partition (default: 1)\n"
    "      --codec NAME              none (default), gzip, snappy, lz4 or zstd\n"
    "      --payload random|log      random bytes (default), or lines like an access log's\n"
    "      --acks 0|1|all            the producers' acks setting (default: all)\n"
    "      --producers N             idempotent producers, each of which connects to every\n"
    "                                leader (default: 4)\n"
    "      --in-flight N             unanswered requests on each connection (default: 5)\n"
    "      --consumers N             consumers, each of which reads every partition without\n"
    "                                joining a group (default: 1)\n"
    "      --groups N                groups, each of which commits offsets for up to 16\n"
    "                                partitions once a second on its own connection, and is\n"
    "                                deleted at the end (default: 0)\n"
    "      --threads N               threads that generate the load (default: 1)\n"
    "\n"
    "How much (with neither of the first two, producing stops after 10s or 4 GB):\n"
    "      --duration TIME           stop after this long\n"
    "      --records N               stop after this many records, rounded up to whole batches\n"
    "      --rate N                  records a second (default: as fast as the broker goes);\n"
    "                                latency is then measured from when each batch was due\n"
    "      --warm-up TIME            first run this long without counting (default: 0s)\n"
    "\n"
    "Output:\n"
    "      --no-check                do not read the records back; --acks 0 implies this\n"
    "      --json                    print the result as JSON\n"
    "      --histogram               add the latencies to the JSON as [ms, count] pairs, so\n"
    "                                that several runs can be merged\n"
    "  -q, --quiet                   print no progress on standard error\n"
    "      --checkpoints             for scripts: print `start` before the load and `end`\n"
    "                                after it, and each time wait for a line of input\n"
    "\n"
    "A SIZE is in bytes, or ends in KiB, MiB, GiB, kB, MB or GB. An N may end in k or M. A TIME\n"
    "is in seconds, or ends in ms, s, m or h.\n"
    "\n"
    "Nothing is retried, so an error from a broker or a change of leader ends the run. Ctrl-C\n"
    "prints the result so far. SIGUSR1 ends the load as if its time were up. The exit status is\n"
    "1 for a failure, and 2 for bad usage.\n"
    "\n"
    "Examples:\n"
    "  millrace bench produce --batch-size 1MiB --duration 30\n"
    "  millrace bench end-to-end --rate 50k --warm-up 5 --duration 60 --json\n"
    "  millrace bench produce --rate 10k --groups 1000\n"
    "  millrace bench fetch -b broker:9092 -t logs --consumers 3\n";

/* These are in the order of enum load_mode and enum load_payload. */
const char *const bench_mode_names[] = {"produce", "fetch", "end-to-end", NULL};
const char *const bench_payload_names[] = {"random", "log", NULL};

#define WEEK_MS ((int64_t)7 * 24 * 3600 * 1000)
#define DEFAULT_LIMIT_BYTES ((int64_t)4e9)
#define AT(member) .field = offsetof(struct bench_options, member)
#define NUMBER(parser, low, high) .parse = (parser), .least = (low), .most = (high)

enum { DEFAULT_LIMIT_MS = 10000, MAX_REQUEST_BYTES = GIB };

/* The modes to which an option applies. */
enum {
    PRODUCING = 1 << LOAD_PRODUCE | 1 << LOAD_END_TO_END,
    CONSUMING = 1 << LOAD_FETCH | 1 << LOAD_END_TO_END,
};

struct bench_unit {
    const char *suffix;
    double scale;
};

static const struct bench_unit counts[] = {{"", 1}, {"k", 1e3}, {"M", 1e6}, {NULL}};
static const struct bench_unit times[] = {{"", 1e3},  {"ms", 1},   {"s", 1e3},
                                          {"m", 6e4}, {"h", 36e5}, {NULL}};
static const struct bench_unit sizes[] = {{"", 1},      {"B", 1},    {"KiB", KIB}, {"MiB", MIB},
                                          {"GiB", GIB}, {"K", KIB},  {"M", MIB},   {"G", GIB},
                                          {"kB", 1e3},  {"MB", 1e6}, {"GB", 1e9},  {NULL}};

const struct bench_options bench_defaults = {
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
};

/* Reads a number that may have a fraction and a unit, such as 1.5MiB, into an int64_t. */
static bool parse_with_unit(const struct bench_unit *units, const struct tool_option *option,
                            const char *text, int64_t *field, struct error *error)
{
    char *suffix;
    double value = strtod(text, &suffix);
    const struct bench_unit *unit = units;

    while (unit->suffix != NULL && strcasecmp(unit->suffix, suffix) != 0)
        unit++;
    if (suffix == text || unit->suffix == NULL)
        return error_set(error, "it is not a number with a known unit");
    value *= unit->scale;
    /* The comparison is written this way round so that it also refuses NaN. */
    if (!(value >= (double)option->least && value <= (double)option->most))
        return error_set(error, "it must be from %" PRId64 " to %" PRId64 "%s", option->least,
                         option->most, units == times ? " ms" : "");
    *field = (int64_t)(value + 0.5);
    return true;
}

static bool parse_count(const struct tool_option *option, const char *text, void *field,
                        struct error *error)
{
    return parse_with_unit(counts, option, text, field, error);
}

static bool parse_time(const struct tool_option *option, const char *text, void *field,
                       struct error *error)
{
    return parse_with_unit(times, option, text, field, error);
}

static bool parse_size(const struct tool_option *option, const char *text, void *field,
                       struct error *error)
{
    return parse_with_unit(sizes, option, text, field, error);
}

static bool parse_retain(const struct tool_option *option, const char *text, void *field,
                         struct error *error)
{
    *(int64_t *)field = -1;
    return strcmp(text, "all") == 0 || parse_size(option, text, field, error);
}

static bool parse_acks(const struct tool_option *option, const char *text, void *field,
                       struct error *error)
{
    static const char *const names[] = {"0", "1", "all", "-1", NULL};
    int index;

    (void)option;
    if (!options_parse_choice(names, text, &index, error))
        return error_set(error, "it must be 0, 1 or all");
    *(int *)field = index < 2 ? index : -1;
    return true;
}

static bool parse_codec(const struct tool_option *option, const char *text, void *field,
                        struct error *error)
{
    (void)option;
    return batch_codec_parse(slice_of_text(text), field) ||
           error_set(error, "it must be none, gzip, snappy, lz4 or zstd");
}

static bool parse_payload(const struct tool_option *option, const char *text, void *field,
                          struct error *error)
{
    int index;

    (void)option;
    if (!options_parse_choice(bench_payload_names, text, &index, error))
        return error_set(error, "it must be random or log");
    *(enum load_payload *)field = index;
    return true;
}

static const struct tool_option table[] = {
    {"topic", OPTION_TEXT, AT(plan.topic), .letter = 't'},
    {"append", OPTION_FLAG, AT(plan.append), .actions = PRODUCING},
    {"timeout", OPTION_CUSTOM, AT(plan.timeout_ms), NUMBER(parse_time, 10, WEEK_MS)},
    {"override", OPTION_LIST, AT(overrides)},
    {"partitions", OPTION_CUSTOM, AT(plan.partitions), .actions = PRODUCING,
     NUMBER(parse_count, 1, 1000000)},
    {"replication-factor", OPTION_CUSTOM, AT(plan.replication_factor), .actions = PRODUCING,
     NUMBER(parse_count, 1, INT16_MAX)},
    {"retain", OPTION_CUSTOM, AT(plan.retain_bytes), .actions = PRODUCING,
     NUMBER(parse_retain, MIB, INT64_C(1) << 50)},
    {"topic-config", OPTION_PAIRS, AT(topic_configs), .actions = PRODUCING},
    {"record-size", OPTION_CUSTOM, AT(plan.record_bytes), .actions = PRODUCING,
     NUMBER(parse_size, 1, 64 * MIB)},
    {"batch-size", OPTION_CUSTOM, AT(plan.batch_bytes), .actions = PRODUCING,
     NUMBER(parse_size, 0, 64 * MIB)},
    {"batches-per-request", OPTION_CUSTOM, AT(plan.batches_per_request), .actions = PRODUCING,
     NUMBER(parse_count, 1, 100000)},
    {"codec", OPTION_CUSTOM, AT(plan.codec), .actions = PRODUCING, .parse = parse_codec},
    {"payload", OPTION_CUSTOM, AT(plan.payload), .actions = PRODUCING, .parse = parse_payload},
    {"acks", OPTION_CUSTOM, AT(plan.acks), .actions = PRODUCING, .parse = parse_acks},
    {"producers", OPTION_CUSTOM, AT(plan.producers), .actions = PRODUCING,
     NUMBER(parse_count, 1, 100000)},
    {"in-flight", OPTION_CUSTOM, AT(plan.in_flight), .actions = PRODUCING,
     NUMBER(parse_count, 1, 1024)},
    {"consumers", OPTION_CUSTOM, AT(plan.consumers), .actions = CONSUMING,
     NUMBER(parse_count, 1, 10000)},
    {"groups", OPTION_CUSTOM, AT(plan.groups), .actions = PRODUCING, NUMBER(parse_count, 0, 10000)},
    {"threads", OPTION_CUSTOM, AT(threads), NUMBER(parse_count, 1, 1024)},
    {"duration", OPTION_CUSTOM, AT(plan.duration_ms), NUMBER(parse_time, 1, WEEK_MS)},
    {"records", OPTION_CUSTOM, AT(plan.records), .actions = PRODUCING,
     NUMBER(parse_count, 1, (int64_t)1e15)},
    {"rate", OPTION_CUSTOM, AT(plan.records_per_second), .actions = PRODUCING,
     NUMBER(parse_count, 1, (int64_t)1e10)},
    {"warm-up", OPTION_CUSTOM, AT(plan.warm_up_ms), NUMBER(parse_time, 0, WEEK_MS)},
    {"no-check", OPTION_FLAG, AT(no_check), .actions = PRODUCING},
    {"json", OPTION_FLAG, AT(common.json)},
    {"histogram", OPTION_FLAG, AT(histogram)},
    {"quiet", OPTION_FLAG, AT(quiet), .letter = 'q'},
    {"checkpoints", OPTION_FLAG, AT(checkpoints)},
};

const struct command_syntax bench_syntax = {
    .options = table,
    .option_count = COUNT_OF(table),
    .last_value_wins = true,
    .modes = bench_mode_names,
};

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
    if (plan->producers * plan->partitions > LOAD_MAX_PRODUCER_PARTITIONS)
        return error_set(error, "producers times partitions may be at most %d",
                         LOAD_MAX_PRODUCER_PARTITIONS);
    return plan->batches_per_request * MAX(plan->batch_bytes, plan->record_bytes) <=
               MAX_REQUEST_BYTES ||
           error_set(error, "a request may hold at most 1 GiB of batches");
}

bool bench_check_options(struct common_options *common, struct error *error)
{
    struct bench_options *options = (struct bench_options *)common;
    struct load_plan *plan = &options->plan;
    struct load_setting *settings =
        ARENA_NEW(&common->arena, struct load_setting, options->topic_configs.count);

    VECTOR_EACH(pair, &options->topic_configs) {
        size_t name_bytes = strcspn(*pair, "=");

        settings[plan->setting_count++] = (struct load_setting){
            .name = slice_of(*pair, name_bytes), .value = slice_of_text(*pair + name_bytes + 1)};
    }
    plan->settings = settings;
    plan->mode = __builtin_ctz(common->action);
    plan->check = !options->no_check;
    return complete_plan(plan, error) &&
           config_load_dpdk(options->overrides.items, options->overrides.count, &options->config,
                            error);
}
