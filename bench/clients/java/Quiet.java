// The `quiet` workload on Kafka's Java client at its defaults. It has the shape, the checkpoints and
// the result of the franz-go driver in ../go, and fails unless every record is acknowledged and read.
//
// Usage: java -cp KAFKA_JARS Quiet.java BOOTSTRAP_SERVERS FILE_OF_LOG_LINES

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class Quiet {
    static final int PRODUCERS = 30, PARTITIONS = 6, RECORDS_PER_SECOND = 3000, KEYS = 100_000;
    static final Duration PATIENCE = Duration.ofMinutes(3);
    static final String TOPIC = "compare-java-" + System.nanoTime();

    // Acknowledged records add to these, and records that have been read take away from them.
    static final AtomicLong unread = new AtomicLong(), checksum = new AtomicLong();
    static final List<KafkaProducer<String, String>> producers = new ArrayList<>();
    static final Random random = new Random(1);
    static List<String> lines;

    static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    static void tally(int sign, String key, String value) {
        checksum.addAndGet(sign * (31L * key.hashCode() + value.hashCode()));
        unread.addAndGet(sign);
    }

    static void consume(String servers) {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", servers, "group.id", TOPIC, "auto.offset.reset", "earliest");
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(TOPIC));
        while (true)
            consumer.poll(PATIENCE).forEach(record -> tally(-1, record.key(), record.value()));
    }

    /** Returns the bytes of the key and the value. */
    static int send(KafkaProducer<String, String> producer, long dueNs, List<Long> latenciesNs) {
        String key = "user-" + random.nextInt(KEYS), value = lines.get(random.nextInt(lines.size()));
        producer.send(new ProducerRecord<>(TOPIC, key, value), (written, error) -> {
            if (error != null)
                fail(error);
            latenciesNs.add(System.nanoTime() - dueNs);
            tally(1, key, value);
        });
        return key.length() + value.length();
    }

    static void awaitRead() throws InterruptedException {
        producers.forEach(KafkaProducer::flush);
        long deadlineNs = System.nanoTime() + PATIENCE.toNanos();
        while (unread.get() > 0 && System.nanoTime() < deadlineNs)
            Thread.sleep(5);
        if (unread.get() != 0 || checksum.get() != 0)
            throw new IllegalStateException("the records that were read differ from those acknowledged");
    }

    static double cpuSeconds() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos() / 1e9;
    }

    /** Returns the result as JSON. */
    static String run(double seconds) throws InterruptedException {
        List<Long> latenciesNs = Collections.synchronizedList(new ArrayList<>());
        double cpuBefore = cpuSeconds();
        long beganNs = System.nanoTime(), recordBytes = 0;
        for (double elapsed = 0; elapsed < seconds; elapsed += random.nextExponential() / RECORDS_PER_SECOND) {
            long dueNs = beganNs + (long) (elapsed * 1e9);
            while (System.nanoTime() < dueNs)
                LockSupport.parkNanos(dueNs - System.nanoTime());
            recordBytes += send(producers.get(random.nextInt(PRODUCERS)), dueNs, latenciesNs);
        }
        awaitRead();
        double took = (System.nanoTime() - beganNs) / 1e9;
        Collections.sort(latenciesNs);
        int count = latenciesNs.size();
        return String.format(Locale.ROOT,
            "{\"operations\": %d, \"record_bytes\": %d, \"offered_per_s\": %d, \"seconds\": %f, "
                + "\"cpu_seconds\": %f, \"latency_ms\": {\"p50\": %f, \"p99\": %f}}",
            count, recordBytes, RECORDS_PER_SECOND, took, cpuSeconds() - cpuBefore,
            latenciesNs.get(count / 2) / 1e6, latenciesNs.get(count * 99 / 100) / 1e6);
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0]);
        lines = Files.readAllLines(Path.of(arguments[1]));
        try (Admin admin = Admin.create(settings)) {
            admin.createTopics(List.of(new NewTopic(TOPIC, PARTITIONS, (short) 1))).all().get();
        }
        new Thread(() -> consume(arguments[0])).start();
        for (int i = 0; i < PRODUCERS; i++) {
            producers.add(new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer()));
            send(producers.get(i), System.nanoTime(), new ArrayList<>());
        }
        awaitRead();

        var input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("start");
        for (String seconds; (seconds = input.readLine()) != null; System.out.println("start")) {
            String result = run(Double.parseDouble(seconds));
            System.out.println("end");
            input.readLine();
            System.out.println(result);
        }
        System.exit(0);
    }
}
