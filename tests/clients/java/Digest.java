import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.zip.CRC32;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads a partition and steps over what it cannot decode, as tests/clients/README.md describes. */
public final class Digest {
    private static void add(CRC32 digest, byte[] field) {
        digest.update(ByteBuffer.allocate(4).putInt(field == null ? -1 : field.length).array());
        if (field != null) {
            digest.update(field);
        }
    }

    private static long digestOf(ConsumerRecord<byte[], byte[]> record) {
        var digest = new CRC32();
        add(digest, record.key());
        add(digest, record.value());
        for (var header : record.headers()) {
            add(digest, header.key().getBytes(UTF_8));
            add(digest, header.value());
        }
        return digest.getValue();
    }

    public static void main(String[] arguments) {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", arguments[0], "fetch.max.wait.ms", 10);
        var partition = new TopicPartition(arguments[1], 0);
        long end = Long.parseLong(arguments[2]);
        var bytes = new ByteArrayDeserializer();

        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, 0);
            while (consumer.position(partition) < end) {
                try {
                    for (var record : consumer.poll(Duration.ofMillis(100))) {
                        System.out.println(
                            record.offset() + " " + record.timestamp() + " " + digestOf(record));
                    }
                } catch (RuntimeException | Error failure) {
                    long offset = consumer.position(partition);
                    Throwable cause = failure;
                    while (cause.getCause() != null) {
                        cause = cause.getCause();
                    }
                    System.out.println(offset + " failed " + cause.toString().replace('\n', ' '));
                    consumer.seek(partition, offset + 1);
                }
            }
        }
    }
}
