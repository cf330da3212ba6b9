import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** The writer program of tests/clients/README.md. */
public final class Writer {
    public static void main(String[] arguments) throws Exception {
        var settings = new HashMap<String, Object>(
            Map.of("bootstrap.servers", arguments[0], "batch.size", 0, "linger.ms", 0));
        boolean isTransactional = arguments.length > 2;

        if (isTransactional)
            settings.put("transactional.id", arguments[2]);

        var input = new BufferedReader(new InputStreamReader(System.in));

        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            if (isTransactional)
                producer.initTransactions();
            for (String line; (line = input.readLine()) != null; ) {
                if (isTransactional)
                    producer.beginTransaction();
                for (var value : line.split(" "))
                    producer.send(new ProducerRecord<>(arguments[1], 0, null, value), (stored, error) -> {
                        if (error != null)
                            System.out.println("failed " + error);
                    });
                producer.flush();
                if (isTransactional)
                    producer.commitTransaction();
                System.out.println("done");
            }
        }
    }
}
