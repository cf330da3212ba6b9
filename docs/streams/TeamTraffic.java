import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Adds up the bytes that each team's hosts have served, by the minute, exactly once.
 *
 * <p>The topic "access" has lines of "MILLISECONDS HOST STATUS BYTES", "hosts" has a team for each
 * host, and "traffic" gets a total for each "TEAM MINUTE". Each argument is a property, as KEY=VALUE.
 */
public class TeamTraffic {
    static final String LINE = "\\d{1,15} \\S+ \\d{3} \\d{1,15}";

    static String field(Object line, int index) {
        return ((String) line).split(" ")[index];
    }

    static boolean isLine(Object value) {
        return value instanceof String text && text.matches(LINE);
    }

    static Topology topology() {
        var builder = new StreamsBuilder();
        KTable<String, String> teams = builder.table("hosts");
        Consumed<String, String> byOwnTime =
                Consumed.with((record, latest) -> isLine(record.value()) ? Long.parseLong(field(record.value(), 0)) : 0);

        builder.stream("access", byOwnTime)
                .filter((key, line) -> isLine(line) && field(line, 2).startsWith("2"))
                .map((key, line) -> KeyValue.pair(field(line, 1), field(line, 3)))
                .join(teams, (bytes, team) -> KeyValue.pair(team, Long.parseLong(bytes)))
                .map((host, teamAndBytes) -> teamAndBytes)
                .groupByKey(Grouped.with(Serdes.String(), Serdes.Long()))
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
                .reduce(Long::sum)
                .toStream()
                .map((at, bytes) -> KeyValue.pair(at.key() + " " + at.window().startTime(), bytes.toString()))
                .to("traffic", Produced.with(Serdes.String(), Serdes.String()));
        return builder.build();
    }

    public static void main(String[] arguments) {
        var properties = new Properties();
        properties.put("application.id", "team-traffic");
        properties.put("bootstrap.servers", "localhost:9092");
        properties.put("processing.guarantee", "exactly_once_v2");
        properties.put("default.key.serde", Serdes.StringSerde.class);
        properties.put("default.value.serde", Serdes.StringSerde.class);
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            properties.put(pair[0], pair[1]);
        }
        var streams = new KafkaStreams(topology(), properties);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
