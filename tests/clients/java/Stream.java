import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The stream program of tests/clients/README.md. */
public final class Stream {
    private static final long PAUSE_NS = 5_000_000;
    private static volatile boolean running = true;

    private static void report(String event, int partition, long offset, byte[] key) {
        var fields = ByteBuffer.wrap(key);

        System.out.println(event + " " + partition + " " + offset + " " + fields.getInt() + " "
            + fields.getInt() + " " + fields.getInt());
    }

    private static ProducerRecord<byte[], byte[]> make(String topic, int partition, int writer, int serial) {
        var value = new byte[serial * 37 % 1000];
        var key = ByteBuffer.allocate(12).putInt(writer).putInt(serial).putInt(value.length).array();

        for (int i = 0; i < value.length; i++)
            value[i] = key[i % key.length];
        return new ProducerRecord<>(topic, partition, key, value);
    }

    private static void write(Map<String, Object> settings, String topic, int partitions, int writer) {
        var bytes = new ByteArraySerializer();

        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            for (int i = 0; running; i++) {
                var record = make(topic, i % partitions, writer, i / partitions + 1);

                producer.send(record, (stored, error) -> {
                    if (error != null)
                        System.out.println("failed " + error);
                    else
                        report("stored", stored.partition(), stored.offset(), record.key());
                });
                LockSupport.parkNanos(PAUSE_NS);
            }
        }
    }

    private static void read(Map<String, Object> shared, String topic, int writer) {
        var bytes = new ByteArrayDeserializer();
        var settings = new HashMap<>(shared);

        settings.putAll(Map.of("group.id", "stream-" + writer, "auto.offset.reset", "earliest"));

        var consumer = new KafkaConsumer<>(settings, bytes, bytes);

        consumer.subscribe(List.of(topic));
        while (running)
            for (var record : consumer.poll(Duration.ofMillis(100)))
                report("read", record.partition(), record.offset(), record.key());
    }

    public static void main(String[] arguments) throws Exception {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", arguments[0]));
        int partitions = Integer.parseInt(arguments[2]);
        int writer = Integer.parseInt(arguments[3]);

        Arrays.stream(arguments, 4, arguments.length)
            .map(change -> change.split("=", 2))
            .forEach(parts -> settings.put(parts[0], parts[1]));
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> System.out.println("failed " + error));
        new Thread(() -> write(settings, arguments[1], partitions, writer)).start();
        new Thread(() -> read(settings, arguments[1], writer)).start();
        System.in.readAllBytes();
        running = false;
    }
}
