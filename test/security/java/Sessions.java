import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Sessions MILLIS FILE... runs a producer and a consumer for each file of properties, on the topic
 * that is named like its group. It fails if one loses a connection, retries, or never logs in again.
 */
public final class Sessions {
    private Sessions() {}

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, e) -> {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        ExecutorService threads = Executors.newCachedThreadPool();
        List<Future<Boolean>> results = new ArrayList<>();
        for (String file : List.of(args).subList(1, args.length)) {
            Pair pair = new Pair(Path.of(file));
            pair.roundTrip(0);
            results.add(threads.submit(() -> pair.run(Long.parseLong(args[0]))));
        }
        System.out.println("running");
        boolean passed = true;
        for (Future<Boolean> result : results) {
            passed &= result.get();
        }
        System.exit(passed ? 0 : 1);
    }

    private static final class Pair {
        private final Properties config = new Properties();
        private final String topic;
        private final KafkaProducer<String, String> producer;
        private final KafkaConsumer<String, String> consumer;

        Pair(Path file) throws Exception {
            try (Reader reader = Files.newBufferedReader(file)) {
                config.load(reader);
            }
            config.put("auto.offset.reset", "earliest");
            topic = config.getProperty("group.id");
            producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
            consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
            consumer.subscribe(List.of(topic));
        }

        void roundTrip(int n) throws Exception {
            producer.send(new ProducerRecord<>(topic, n % 3, null, "record " + n)).get();
            List<String> read = new ArrayList<>();
            for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMinutes(1))) {
                read.add(record.value());
            }
            if (!read.equals(List.of("record " + n))) {
                throw new AssertionError("wrote record " + n + " and read " + read);
            }
            consumer.commitSync();
        }

        boolean run(long millis) throws Exception {
            // A client may close its bootstrap connection by itself while it starts.
            double closedBefore = total("connection-close-total");
            int n = 1;
            for (long end = System.currentTimeMillis() + millis; System.currentTimeMillis() < end; n++) {
                roundTrip(n);
                Thread.sleep(250);
            }
            double closed = total("connection-close-total") - closedBefore;
            double retries = total("record-retry-total");
            double renewals = total("successful-reauthentication-total");
            System.out.printf("%s: %d records, %.0f renewals, %.0f closes, %.0f retries%n",
                    config.get("sasl.mechanism"), n, renewals, closed, retries);
            return closed == 0 && retries == 0 && renewals > 0;
        }

        private double total(String name) {
            double sum = 0;
            for (Map<MetricName, ? extends Metric> metrics : List.of(producer.metrics(), consumer.metrics())) {
                for (Metric metric : metrics.values()) {
                    if (metric.metricName().name().equals(name)) {
                        sum += (Double) metric.metricValue();
                    }
                }
            }
            return sum;
        }
    }
}
