import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Drives the Java client as tests/clients/README.md describes. The property "style" picks how
 * records are sent: forget, callback or get. "create" and "delete" use the admin client.
 */
public final class Driver {
    public static void main(String[] arguments) throws Exception {
        String address = arguments[1];
        String topic = arguments[2];

        switch (arguments[0]) {
            case "produce" -> produce(address, topic, arguments[3]);
            case "consume" -> consume(
                address, topic, Integer.parseInt(arguments[3]), Integer.parseInt(arguments[4]));
            case "member" -> new Member(address, topic, arguments[3], arguments[4],
                List.of(arguments).subList(5, arguments.length)).run();
            case "create" -> create(address, topic, Integer.parseInt(arguments[3]));
            case "delete" -> delete(address, topic);
            default -> throw new IllegalArgumentException(arguments[0]);
        }
    }

    private static byte[] fromWord(String word) {
        return word.equals("-") ? null : HexFormat.of().parseHex(word);
    }

    private static String toWord(byte[] data) {
        return data == null ? "-" : HexFormat.of().formatHex(data);
    }

    private static ProducerRecord<byte[], byte[]> parse(String topic, String line) {
        String[] words = line.split(" ");
        Integer partition = words[0].equals("-") ? null : Integer.valueOf(words[0]);
        var record = new ProducerRecord<>(topic, partition, fromWord(words[1]), fromWord(words[2]));

        for (int i = 3; i < words.length; i += 2) {
            record.headers().add(words[i], fromWord(words[i + 1]));
        }
        return record;
    }

    static void print(ConsumerRecord<byte[], byte[]> record) {
        System.out.print(record.partition());
        System.out.printf(" %s %s", toWord(record.key()), toWord(record.value()));
        for (var header : record.headers()) {
            System.out.printf(" %s %s", header.key(), toWord(header.value()));
        }
        System.out.println();
    }

    private static void print(RecordMetadata place) {
        System.out.println(place.partition() + " " + place.offset());
    }

    private static CompletableFuture<RecordMetadata> sendWithCallback(
        KafkaProducer<byte[], byte[]> producer, ProducerRecord<byte[], byte[]> record) {
        var result = new CompletableFuture<RecordMetadata>();

        producer.send(record, (place, failure) -> {
            if (failure == null) {
                result.complete(place);
            } else {
                result.completeExceptionally(failure);
            }
        });
        return result;
    }

    private static void produce(String address, String topic, String codec) throws Exception {
        String[] nameAndLevel = codec.split(":");
        Map<String, Object> settings = new HashMap<>(
            Map.of("bootstrap.servers", address, "compression.type", nameAndLevel[0]));
        if (nameAndLevel.length > 1) {
            settings.put("compression." + nameAndLevel[0] + ".level", nameAndLevel[1]);
        }
        var input = new BufferedReader(new InputStreamReader(System.in));
        var records = input.lines().map(line -> parse(topic, line)).toList();
        var bytes = new ByteArraySerializer();

        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            switch (System.getProperty("style")) {
                case "forget" -> records.forEach(producer::send);
                case "callback" -> records.stream()
                    .map(record -> sendWithCallback(producer, record))
                    .toList()
                    .forEach(result -> print(result.join()));
                case "get" -> {
                    for (var record : records) {
                        print(producer.send(record).get());
                    }
                }
                default -> throw new IllegalArgumentException("style");
            }
        }
    }

    private static void consume(String address, String topic, int partitions, int count) {
        Map<String, Object> settings = Map.of("bootstrap.servers", address);
        var assigned = IntStream.range(0, partitions).mapToObj(i -> new TopicPartition(topic, i));
        var bytes = new ByteArrayDeserializer();

        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            consumer.assign(assigned.toList());
            consumer.seekToBeginning(consumer.assignment());
            for (int seen = 0; seen < count;) {
                var records = consumer.poll(Duration.ofSeconds(1));

                records.forEach(Driver::print);
                seen += records.count();
            }
        }
    }

    /** Prints the partition count and retention that the broker reports, or why it refused. */
    private static void create(String address, String topic, int partitions) throws Exception {
        var wanted = new NewTopic(topic, Optional.of(partitions), Optional.empty())
            .configs(Map.of("retention.ms", "3600000"));

        try (var admin = Admin.create(Map.of("bootstrap.servers", address))) {
            var result = admin.createTopics(List.of(wanted));

            System.out.println(result.numPartitions(topic).get() + " "
                + result.config(topic).get().get("retention.ms").value());
        } catch (ExecutionException refusal) {
            System.out.println(refusal.getCause().getClass().getSimpleName());
        }
    }

    /** Prints the partition count that the topic had. */
    private static void delete(String address, String topic) throws Exception {
        try (var admin = Admin.create(Map.of("bootstrap.servers", address))) {
            var described = admin.describeTopics(List.of(topic)).allTopicNames().get();

            System.out.println(described.get(topic).partitions().size());
            admin.deleteTopics(List.of(topic)).all().get();
        }
    }
}
