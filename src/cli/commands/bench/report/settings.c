/* The report's two tables of settings: those that differ between the runs, and all of them. */
#include "report.h"

enum setting_role {
    COMPARED,
    /* Only some products have it, so it differs only if two runs have different values. */
    COMPARED_IF_PRESENT,
    /* It tells the runs apart, and is expected to differ. */
    NOT_COMPARED,
};

struct report_setting {
    const char *label, *path;
    enum setting_role role;
    const char *zero_means;
    /* Optional. It describes a result, in place of the value at `path`. */
    const char *(*describe)(struct arena *arena, const json_t *result);
    const char *config; /* a topic setting, whose name has dots and so cannot be part of a path */
};

typedef VECTOR(struct report_setting) report_setting_vector;

static const char *describe_durability(struct arena *arena, const json_t *result)
{
    (void)arena;
    return words_durability(result);
}

static const char *describe_acks(struct arena *arena, const json_t *result)
{
    const json_t *acks = json_at_path(result, "settings.acks");

    if (!json_is_number(acks))
        return NULL;
    return json_number_value(acks) < 0 ? "all" : words_number(arena, json_number_value(acks));
}

/* Those that most change what a figure means come first. */
static const struct report_setting fixed_settings[] = {
    {"Broker", .role = NOT_COMPARED, .describe = words_broker},
    {"Broker inferred from", "broker.inferred_from", NOT_COMPARED},
    {"Durability", .describe = describe_durability},
    {"Durability setting", "topic_settings.durability.setting", NOT_COMPARED},
    {"Replicas", "topic_settings.replicas"},
    {"min.insync.replicas", "topic_settings.min_insync_replicas"},
    {"acks", .describe = describe_acks},
    {"Brokers", "broker.count"},
    {"Shards of a broker", "broker.shards", COMPARED_IF_PRESENT},
    {"Security protocol", "broker.security_protocol"},
    {"Preset", "preset", NOT_COMPARED},
    {"Mode", "mode"},
    {"Offered records/s", "settings.rate", .zero_means = "flat out"},
    {"Arrivals", "settings.arrivals"},
    {"Partitions", "settings.partitions"},
    {"Producers", "settings.producers"},
    {"Consumers", "settings.consumers"},
    {"Committing groups", "settings.groups"},
    {"Key bytes", "settings.key_bytes", .zero_means = "no key"},
    {"Value bytes", "settings.record_bytes"},
    {"Payload", "settings.payload"},
    {"Codec", "settings.codec"},
    {"Records in a batch", "settings.records_per_batch"},
    {"Batches in a request", "settings.batches_per_request"},
    {"Requests in flight", "settings.in_flight"},
    {"Fetch sessions", "settings.fetch_sessions"},
    {"Warm-up, s", "settings.warm_up_s"},
    {"Time limit, s", "settings.duration_s", .zero_means = "none"},
    {"Record limit", "settings.record_limit", .zero_means = "none"},
    {"Generator", "generator"},
    {"Generator's threads", "settings.threads"},
    {"Generator's host", .describe = words_host},
    {"Brokers' addresses", "broker.addresses", NOT_COMPARED},
    {"Source of broker CPU", "broker_cpu.source", NOT_COMPARED},
    {"Date", "date", NOT_COMPARED},
};

/* The rows above already cover these two topic settings. */
static const char *const covered_configs[] = {"min.insync.replicas", "durability"};

static bool is_about_flushing(const char *config)
{
    return strcmp(config, "flush.messages") == 0 || strcmp(config, "flush.ms") == 0;
}

static report_setting_vector list_settings(const struct report_page *page)
{
    report_setting_vector settings = {0};
    json_t *seen = json_object(), *value;
    const char *name;

    for (size_t i = 0; i < COUNT_OF(fixed_settings); i++)
        VECTOR_PUSH(&settings, fixed_settings[i]);
    for (size_t i = 0; i < COUNT_OF(covered_configs); i++)
        json_object_set_new(seen, covered_configs[i], json_true());
    for (size_t run = 0; run < page->run_count; run++) {
        json_object_foreach(json_at_path(page->runs[run], "topic_settings.configs"), name, value) {
            if (json_object_get(seen, name) == NULL)
                VECTOR_PUSH(&settings, (struct report_setting){.label = name,
                                                               .role = is_about_flushing(name)
                                                                           ? COMPARED_IF_PRESENT
                                                                           : COMPARED,
                                                               .config = name});
            json_object_set_new(seen, name, json_true());
        }
    }
    json_decref(seen);
    return settings;
}

/* Returns NULL if the run has no such setting. */
static const char *describe(struct report_page *page, const struct report_setting *setting,
                            size_t run)
{
    const json_t *result = page->runs[run];

    if (setting->describe != NULL)
        return setting->describe(&page->arena, result);
    /* If every record is flushed, it does not matter which setting asks for that. */
    if (setting->config != NULL && is_about_flushing(setting->config) &&
        json_is_true(json_at_path(result, "topic_settings.durability.flushes_before_ack")))
        return NULL;

    json_t *value =
        setting->config != NULL
            ? json_object_get(json_at_path(result, "topic_settings.configs"), setting->config)
            : json_at_path(result, setting->path);
    byte_vector text = {0};

    if (value == NULL || json_is_null(value))
        return NULL;
    if (json_is_number(value) && json_number_value(value) == 0 && setting->zero_means != NULL)
        return setting->zero_means;
    if (json_is_number(value))
        return words_number(&page->arena, json_number_value(value));
    output_format(&text, value, "");

    const char *copy = words_format(&page->arena, "%.*s", SLICE_PRINT(packed(&text)));

    VECTOR_FREE(&text);
    return copy;
}

static bool differs(struct report_page *page, const struct report_setting *setting)
{
    const char *first = NULL;

    for (size_t run = 0; run < page->run_count && setting->role != NOT_COMPARED; run++) {
        const char *text = describe(page, setting, run);

        if (text == NULL && setting->role == COMPARED_IF_PRESENT)
            continue;
        first = first ?: text ?: "";
        if (strcmp(first, text ?: "") != 0)
            return true;
    }
    return false;
}

/* A row that no run has a value for is left out. */
static void write_row(struct report_page *page, const struct report_setting *setting,
                      bool is_marked)
{
    bool has_value = false;

    for (size_t run = 0; run < page->run_count; run++)
        has_value |= describe(page, setting, run) != NULL;
    if (!has_value)
        return;
    fprintf(page->out, "<tr%s><th>%s</th>", is_marked ? " class=\"differs\"" : "",
            report_escape(page, setting->label));
    for (size_t run = 0; run < page->run_count; run++)
        fprintf(page->out, "<td>%s</td>", report_escape(page, describe(page, setting, run) ?: "–"));
    fputs("</tr>\n", page->out);
}

void report_write_differences(struct report_page *page)
{
    if (page->run_count == 1)
        return;

    report_setting_vector settings = list_settings(page);
    size_t count = 0;

    VECTOR_EACH(setting, &settings)
        count += differs(page, setting);
    if (count == 0) {
        fputs("<section id=\"differences\" class=\"box same\"><h2>The runs have the same load, "
              "replication and durability</h2></section>\n",
              page->out);
    } else {
        fprintf(page->out,
                "<section id=\"differences\" class=\"box caution\"><h2>The runs differ in %s</h2>\n"
                "<p>The figures below do not compare like with like. Read them with this in "
                "mind.</p>\n",
                words_count(&page->arena, (double)count, "setting", "settings"));
        report_start_table(page);
        VECTOR_EACH(setting, &settings)
            if (differs(page, setting))
                write_row(page, setting, false);
        fputs("</table></div></section>\n", page->out);
    }
    VECTOR_FREE(&settings);
}

void report_write_settings(struct report_page *page)
{
    report_setting_vector settings = list_settings(page);

    fputs("<section id=\"settings\"><h2>All settings</h2>\n", page->out);
    report_start_table(page);
    VECTOR_EACH(setting, &settings)
        write_row(page, setting, differs(page, setting));
    fputs("</table></div></section>\n", page->out);
    VECTOR_FREE(&settings);
}
