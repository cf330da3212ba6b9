/* The options of `millrace bench`, and how they become a plan for the load generator. */
#include "bench.h"

#include <strings.h>

const char bench_help[] =
    "Usage: millrace bench MODE|PRESET [OPTION]...\n"
    "       millrace bench report [--output PAGE] RESULT...\n"
    "Puts load on any Kafka broker or cluster, and measures throughput and latency.\n"
    "\n"
    "Modes:\n"
    "  produce     write records, then read them back and check them\n"
    "  fetch       read an existing topic from its start to its present end\n"
    "  end-to-end  write records while consumers read them, and time each batch to its arrival\n"
    "  report      compare the results of --json in one HTML page (see its --help)\n"
    "\n"
    "Presets, whose shape any option overrides. These run flat out:\n"
    "  bulk         4 producers send 1 KiB records in 1 MiB batches to 16 partitions\n"
    "  keyed        100 producers send keyed 200 B records in 2 KiB batches to 1,000 partitions\n"
    "  single       500 producers send one 200 B record in each request\n"
    "  zipped       4 producers send log lines in 64 KiB batches, compressed with lz4\n"
    "  tail         bulk, while 3 consumers read the new records\n"
    "These run at a fixed rate for 30s, after a warm-up of 5s:\n"
    "  latency      4 producers send 50k records/s of 1 KiB, and a consumer reads them\n"
    "  quiet        30 producers send 3k keyed log lines/s to 6 partitions, with a consumer\n"
    "  hosts        300 producers send 25k keyed log lines/s to 48 partitions, with a consumer\n"
    "  services     30 producers send 25k log lines/s to 900 partitions, with a consumer\n"
    "  aggregators  6 producers send 250k log lines/s to 12 partitions, in lz4\n"
    "\n"
    "Where to send the load:\n"
    "  -b, --bootstrap-server LIST   HOST:PORT, or several with commas (default: localhost:9092)\n"
    "  -t, --topic NAME              use this topic, create it if need be, and keep it\n"
    "                                (default: a new topic, which is deleted at the end)\n"
    "      --append                  allow writing to a topic that already exists\n"
    "      --timeout TIME            how long to wait for a broker or a new leader (default: 30s)\n"
    "      --no-retry                end the run at a change of leader or a lost connection;\n"
    "                                --acks 0 implies this\n"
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
    "      --record-size SIZE        the size of each value (default: 1KiB)\n"
    "      --key-size SIZE           the size of each key (default: 0, for no key)\n"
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
    "      --fetch-sessions on|off   whether consumers use fetch sessions (default: off)\n"
    "      --groups N                groups, each of which commits offsets for up to 16\n"
    "                                partitions once a second on its own connection, and is\n"
    "                                deleted at the end (default: 0)\n"
    "      --threads N               threads that generate the load (default: 1)\n"
    "\n"
    "How much (with neither of the first two, producing stops after 10s or 4 GB):\n"
    "      --duration TIME           stop after this long\n"
    "      --records N               stop after this many records, rounded up to whole batches\n"
    "      --rate N|max              records a second (default: max, as fast as the broker goes);\n"
    "                                latency is then measured from when each batch was due\n"
    "      --arrivals even|random    how a fixed rate spaces requests (default: even)\n"
    "      --warm-up TIME            first run this long without counting (default: 0s)\n"
    "\n"
    "The brokers' CPU time. Millrace reports its own. For another broker, name each process:\n"
    "      --broker-pid LIST         by its id, if it runs on this host\n"
    "      --broker-metrics LIST     or by a URL or HOST:PORT that serves Prometheus's\n"
    "                                process_cpu_seconds_total\n"
    "\n"
    "Output:\n"
    "      --no-check                do not read the records back; --acks 0 implies this\n"
    "      --json                    print the result as JSON, with its course over time\n"
    "      --label TEXT              name the run in its result and in reports\n"
    "      --histogram               add the latencies to the JSON as [ms, count] pairs, so\n"
    "                                that several runs can be merged\n"
    "  -q, --quiet                   print no progress on standard error\n"
    "      --checkpoints             for scripts: print `start` before the load and `end`\n"
    "                                after it, and each time wait for a line of input\n"
    "\n"
    "A SIZE is in bytes, or ends in KiB, MiB, GiB, kB, MB or GB. An N may end in k or M. A TIME\n"
    "is in seconds, or ends in ms, s, m or h.\n"
    "\n"
    "After a change of leader, producers send their unanswered batches again, and the result\n"
    "gives the pause. Ctrl-C prints the result so far. SIGUSR1 ends the load as if its time were\n"
    "up. The exit status is 1 for a failure, and 2 for bad usage.\n"
    "\n"
    "Examples:\n"
    "  millrace bench hosts --json > millrace.json\n"
    "  millrace bench produce --batch-size 1MiB --duration 30\n"
    "  millrace bench end-to-end --rate 50k --warm-up 5 --duration 60 --json\n"
    "  millrace bench produce --rate 10k --groups 1000\n"
    "  millrace bench fetch -b broker:9092 -t logs --consumers 3\n";

/* These are in the order of enum load_payload and enum load_arrivals. */
const char *const bench_payload_names[] = {"random", "log", NULL};
const char *const bench_arrival_names[] = {"even", "random", NULL};

#define WEEK_MS ((int64_t)7 * 24 * 3600 * 1000)
#define DEFAULT_LIMIT_BYTES ((int64_t)4e9)
#define AT(member) .field = offsetof(struct bench_options, member)
#define NUMBER(parser, low, high) .parse = (parser), .least = (low), .most = (high)

enum { DEFAULT_LIMIT_MS = 10000, MAX_REQUEST_BYTES = GIB };

/* The modes to which an option applies. */
enum {
    PRESETS = UINT16_MAX & ~((1 << BENCH_FIRST_PRESET) - 1),
    PRODUCING = 1 << LOAD_PRODUCE | 1 << LOAD_END_TO_END | PRESETS,
    CONSUMING = 1 << LOAD_FETCH | 1 << LOAD_END_TO_END | PRESETS,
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

/* Notes that the option has a value, so that a preset leaves it alone. */
static void note_given(const struct tool_option *option, void *field)
{
    struct bench_options *options = (struct bench_options *)((char *)field - option->field);

    options->given |= UINT64_C(1) << (option - bench_syntax.options);
}

/* Reads a number that may have a fraction and a unit, such as 1.5MiB, into an int64_t. */
static bool parse_with_unit(const struct bench_unit *units, const struct tool_option *option,
                            const char *text, int64_t *field, struct error *error)
{
    char *suffix;
    double value = strtod(text, &suffix);
    const struct bench_unit *unit = units;

    note_given(option, field);
    while (unit->suffix != NULL && strcasecmp(unit->suffix, suffix) != 0)
        unit++;
    if (suffix == text || unit->suffix == NULL)
        return error_set(error, "it is not a number with a known unit");
    value *= unit->scale;
    /* The comparison is written this way round so that it also refuses NaN. */
    if (!(value >= (double)option->least && value <= (double)option->most))
        return units == times ? error_set(error, "it must be from %" PRId64 "ms to %" PRId64 "h",
                                          option->least, option->most / 3600000)
                              : error_set(error, "it must be from %" PRId64 " to %" PRId64,
                                          option->least, option->most);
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

static bool parse_rate(const struct tool_option *option, const char *text, void *field,
                       struct error *error)
{
    note_given(option, field);
    *(int64_t *)field = 0;
    return strcmp(text, "max") == 0 || parse_count(option, text, field, error);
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
    note_given(option, field);
    return batch_codec_parse(slice_of_text(text), field) ||
           error_set(error, "it must be none, gzip, snappy, lz4 or zstd");
}

static bool parse_choice(const char *const *names, const struct tool_option *option,
                         const char *text, void *field, int *index, struct error *error)
{
    struct error cause;

    note_given(option, field);
    return options_parse_choice(names, text, index, &cause) ||
           error_set(error, "it %s", cause.text);
}

static bool parse_payload(const struct tool_option *option, const char *text, void *field,
                          struct error *error)
{
    int index;
    bool ok = parse_choice(bench_payload_names, option, text, field, &index, error);

    *(enum load_payload *)field = index;
    return ok;
}

static bool parse_arrivals(const struct tool_option *option, const char *text, void *field,
                           struct error *error)
{
    int index;
    bool ok = parse_choice(bench_arrival_names, option, text, field, &index, error);

    *(enum load_arrivals *)field = index;
    return ok;
}

static bool parse_switch(const struct tool_option *option, const char *text, void *field,
                         struct error *error)
{
    static const char *const names[] = {"on", "off", NULL};
    int index;
    bool ok = parse_choice(names, option, text, field, &index, error);

    *(bool *)field = index == 0;
    return ok;
}

static const struct tool_option table[] = {
    {"topic", OPTION_TEXT, AT(plan.topic), .letter = 't'},
    {"append", OPTION_FLAG, AT(plan.append), .actions = PRODUCING},
    {"timeout", OPTION_CUSTOM, AT(plan.timeout_ms), NUMBER(parse_time, 10, WEEK_MS)},
    {"no-retry", OPTION_FLAG, AT(no_retry)},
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
    {"key-size", OPTION_CUSTOM, AT(plan.key_bytes), .actions = PRODUCING,
     NUMBER(parse_size, 0, MIB)},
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
     NUMBER(parse_count, 0, 10000)},
    {"fetch-sessions", OPTION_CUSTOM, AT(plan.fetch_sessions), .actions = CONSUMING,
     .parse = parse_switch},
    {"groups", OPTION_CUSTOM, AT(plan.groups), .actions = PRODUCING, NUMBER(parse_count, 0, 10000)},
    {"threads", OPTION_CUSTOM, AT(threads), NUMBER(parse_count, 1, 1024)},
    {"duration", OPTION_CUSTOM, AT(plan.duration_ms), NUMBER(parse_time, 1, WEEK_MS)},
    {"records", OPTION_CUSTOM, AT(plan.records), .actions = PRODUCING,
     NUMBER(parse_count, 1, (int64_t)1e15)},
    {"rate", OPTION_CUSTOM, AT(plan.records_per_second), .actions = PRODUCING,
     NUMBER(parse_rate, 1, (int64_t)1e10)},
    {"arrivals", OPTION_CUSTOM, AT(plan.arrivals), .actions = PRODUCING, .parse = parse_arrivals},
    {"warm-up", OPTION_CUSTOM, AT(plan.warm_up_ms), NUMBER(parse_time, 0, WEEK_MS)},
    {"broker-pid", OPTION_LIST, AT(broker_pids)},
    {"broker-metrics", OPTION_LIST, AT(broker_metrics)},
    {"label", OPTION_TEXT, AT(label)},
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

static size_t find_option(const char *name)
{
    size_t index = 0;

    while (strcmp(table[index].name, name) != 0)
        CHECK(++index < COUNT_OF(table));
    return index;
}

static bool is_given(const struct bench_options *options, const char *name)
{
    return options->given >> find_option(name) & 1;
}

/* Gives the preset's values to the options that the user left out. */
static void apply_preset(struct bench_options *options, int mode)
{
    char *words =
        (char *)arena_copy(&options->common.arena, slice_of_text(bench_preset_options(mode))).data;
    uint64_t given = options->given;
    struct error error;

    /* A number of records replaces the preset's time, and `--rate max` gets the default limits. */
    if (options->plan.records > 0 ||
        (is_given(options, "rate") && options->plan.records_per_second == 0))
        given |= UINT64_C(1) << find_option("duration");
    for (char *value; (value = strsep(&words, " ")) != NULL;) {
        size_t index = find_option(strsep(&value, "="));

        if (!(given >> index & 1))
            CHECK(table[index].parse(&table[index], value, (char *)options + table[index].field,
                                     &error));
    }
    if (!is_given(options, "consumers"))
        options->plan.consumers = 0;
    options->preset = bench_mode_names[mode];
    options->plan.mode = options->plan.consumers > 0 ? LOAD_END_TO_END : LOAD_PRODUCE;
}

static bool complete_plan(struct load_plan *plan, struct error *error)
{
    if (plan->mode != LOAD_PRODUCE && plan->consumers == 0)
        return error_set(error, "%s needs at least one consumer", bench_mode_names[plan->mode]);
    if (plan->mode == LOAD_FETCH) {
        plan->producers = 0;
        plan->check = false;
        return plan->topic != NULL || error_set(error, "fetch needs --topic");
    }
    if (plan->mode == LOAD_PRODUCE)
        plan->consumers = 0;
    if (plan->acks == 0)
        plan->check = plan->retries = false;
    if (plan->duration_ms == 0 && plan->records == 0) {
        plan->duration_ms = DEFAULT_LIMIT_MS;
        plan->records = DEFAULT_LIMIT_BYTES / load_record_bytes(plan);
    }
    if (plan->producers * plan->partitions > LOAD_MAX_PRODUCER_PARTITIONS)
        return error_set(error, "producers times partitions may be at most %d",
                         LOAD_MAX_PRODUCER_PARTITIONS);
    return plan->batches_per_request * MAX(plan->batch_bytes, load_record_bytes(plan)) <=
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

    int mode = __builtin_ctz(common->action);

    options->shapes_topic = plan->setting_count > 0 || is_given(options, "partitions") ||
                            is_given(options, "replication-factor") || is_given(options, "retain");
    if (mode >= BENCH_FIRST_PRESET)
        apply_preset(options, mode);
    else
        plan->mode = mode;
    if (options->broker_pids.count > 0 && options->broker_metrics.count > 0)
        return error_set(error, "give --broker-pid or --broker-metrics, not both");
    plan->retries = !options->no_retry;
    plan->check = !options->no_check;
    return complete_plan(plan, error) &&
           config_load_dpdk(options->overrides.items, options->overrides.count, &options->config,
                            error);
}
