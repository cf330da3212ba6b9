/*
 * A build tool, which is not part of the broker. It copies docs/settings.md from standard input to
 * standard output, and regenerates its Reference section from the tables in this folder.
 */
#include "unserved.h"
#include "value.h"

#include <stdio.h>
#include <stdlib.h>

static const char heading[] = "## Reference\n";

static void print_default(const struct setting *setting)
{
    if (setting->default_value != NULL && setting->default_value[0] != '\0')
        printf(" `%s` |", setting->default_value);
    else
        printf(" %s |", setting->default_doc ? setting->default_doc : "");
}

static void print_meaning(const struct setting *setting)
{
    if (setting->doc == NULL) {
        for (const struct setting *other = setting_primary(setting); other < setting; other++)
            printf(" %s `%s`", other->doc ? "Used unless" : "or", other->name);
        puts(" is set. |");
        return;
    }
    printf(" %s", setting->doc);
    if (setting->negative != NULL)
        printf(" -1 means %s.", setting->negative);
    puts(" |");
}

static void print_settings(bool per_topic)
{
    puts(per_topic ? "| Key | For a topic | Default | Values | Meaning |\n|---|---|---|---|---|"
                   : "| Key | Default | Values | Meaning |\n|---|---|---|---|");
    for (const struct setting *setting = settings; setting < settings + setting_count; setting++) {
        if (setting->unused || (setting_primary(setting)->topic_name != NULL) != per_topic)
            continue;
        if (setting->name != NULL)
            printf("| `%s` |", setting->name);
        else
            printf("| |");
        if (setting->topic_name != NULL)
            printf(" `%s` |", setting->topic_name);
        else if (per_topic)
            printf(" |");
        print_default(setting);
        printf(" %s |",
               setting->only_default ? setting->default_value : value_describe(setting).text);
        print_meaning(setting);
    }
}

/* Neighbours with the same reason share a row. */
static void print_unused(void)
{
    const struct setting *end = settings + setting_count;

    puts("| Keys | Why |\n|---|---|");
    for (const struct setting *setting = settings; setting < end; setting++) {
        if (!setting->unused)
            continue;
        printf("%s`%s%s%s`", setting[-1].doc == setting->doc ? ", " : "| ",
               setting->topic_name ? setting->topic_name : setting->name,
               setting->only_default ? "=" : "",
               setting->only_default ? setting->default_value : "");
        if (setting + 1 == end || setting[1].doc != setting->doc)
            printf(" | %s |\n", setting->doc);
    }
}

/* Neighbours with the same advice share a row. */
static void print_guarded_keys(void)
{
    puts("| Keys | Effect | Message |\n|---|---|---|");
    for (size_t i = 0; i < guarded_key_count; i++) {
        const struct guarded_key *key = &guarded_keys[i];

        printf("%s`%s`", i > 0 && key[-1].advice == key->advice ? ", " : "| ", key->pattern);
        if (key->harmless != NULL)
            printf(" (unless `%s`)", key->harmless);
        if (i + 1 == guarded_key_count || key[1].advice != key->advice)
            printf(" | %s | %s |\n", key->only_warns ? "warns" : "stops", key->advice);
    }
}

int main(void)
{
    char line[4096];

    while (fgets(line, sizeof(line), stdin) != NULL && strcmp(line, heading) != 0)
        fputs(line, stdout);
    printf("%s\n<!-- Made from src/config by `meson compile -C build settings-page`. -->\n",
           heading);
    puts("\n### Broker settings\n");
    print_settings(false);
    puts("\n### Settings that a topic can override\n");
    puts("The first key sets the default for every topic. The second is its name on one topic.\n");
    print_settings(true);
    puts("\n### Settings that have nothing to change\n");
    puts("Millrace accepts and reports these, so that Kafka's tools work. The flush "
         "intervals can [raise the durability](#durability), and the rest have no effect.\n");
    print_unused();
    puts("\n### Kafka's keys that stop the start or draw a warning\n");
    puts(
        "A pattern here does not cover the settings above, or the keys that are safe to ignore.\n");
    print_guarded_keys();
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
