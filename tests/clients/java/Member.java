import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The "member" command of tests/clients/README.md, with settings, events and orders. */
final class Member implements ConsumerRebalanceListener {
    private final Queue<String> orders = new ConcurrentLinkedQueue<>();
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final String topic;
    private boolean commits = true;
    private boolean running = true;

    Member(String address, String topic, String group, String name, List<String> changes) {
        var bytes = new ByteArrayDeserializer();
        var settings = new HashMap<String, Object>(Map.of(
            "bootstrap.servers", address,
            "group.id", group,
            "client.id", name,
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false,
            "heartbeat.interval.ms", 200));

        for (String change : changes) {
            String[] parts = change.split("=", 2);

            settings.put(parts[0], parts[1]);
        }
        this.topic = topic;
        this.consumer = new KafkaConsumer<>(settings, bytes, bytes);
    }

    private static void report(String event, Collection<TopicPartition> partitions) {
        System.out.println(partitions.stream()
            .map(each -> " " + each.partition())
            .collect(Collectors.joining("", event, "")));
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        report("revoked", partitions);
    }

    private void readOrders() {
        new BufferedReader(new InputStreamReader(System.in)).lines().forEach(orders::add);
        orders.add("leave");
    }

    private void obey(String order) {
        String[] words = order.split(" ");

        switch (words[0]) {
            case "seek" -> consumer.seek(
                new TopicPartition(topic, Integer.parseInt(words[1])), Long.parseLong(words[2]));
            case "stop-committing" -> commits = false;
            case "leave" -> running = false;
            default -> throw new IllegalArgumentException(order);
        }
        System.out.println("done");
    }

    void run() {
        var reader = new Thread(this::readOrders);

        reader.setDaemon(true);
        reader.start();
        try (consumer) {
            consumer.subscribe(List.of(topic), this);
            while (running) {
                var records = consumer.poll(Duration.ofMillis(100));

                records.forEach(Driver::print);
                if (commits && !records.isEmpty()) {
                    consumer.commitSync();
                }
                if (!orders.isEmpty()) {
                    obey(orders.remove());
                }
            }
        }
    }
}
