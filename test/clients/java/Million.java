import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.TopicPartition;

/**
 * Million BOOTSTRAP TOPIC PARTITIONS COUNT writes numbered records, reads them back in a group,
 * lists the end offsets, and prints what it counted. A record out of place ends it.
 */
public final class Million {
  private Million() {}

  public static void main(String[] args) throws Exception {
    String bootstrap = args[0], topic = args[1];
    int partitions = Integer.parseInt(args[2]), count = Integer.parseInt(args[3]);

    try (var producer = Clients.producer(bootstrap, Map.of("batch.size", 128 << 10, "linger.ms", 20))) {
      var failure = new AtomicReference<Exception>();
      for (int i = 0; i < count; i++) {
        producer.send(new ProducerRecord<>(topic, i % partitions, null, value(i)), (metadata, e) -> failure.compareAndSet(null, e));
      }
      producer.flush();
      if (failure.get() != null) throw failure.get();
      System.out.println("written " + count + ", retried " + total(producer.metrics(), "record-retry-total"));
    }

    try (var consumer = Clients.consumer(bootstrap, Map.of("group.id", topic, "max.poll.records", 10_000))) {
      consumer.subscribe(List.of(topic));
      int[] next = new int[partitions];
      while (Arrays.stream(next).sum() < count) {
        for (var r : consumer.poll(Duration.ofSeconds(1))) {
          int offset = next[r.partition()]++;
          if (r.offset() != offset || !r.value().equals(value(offset * partitions + r.partition()))) {
            throw new AssertionError("expected offset " + offset + ", read " + r);
          }
        }
      }
      consumer.commitSync();
      System.out.println("read " + Arrays.stream(next).sum());
    }

    try (var admin = Admin.create(Map.of("bootstrap.servers", bootstrap, "client.id", "million-admin", "retries", 0))) {
      var latest = new HashMap<TopicPartition, OffsetSpec>();
      for (int p = 0; p < partitions; p++) latest.put(new TopicPartition(topic, p), OffsetSpec.latest());
      var ends = admin.listOffsets(latest).all().get().values();
      System.out.println("listed " + ends.size() + " partitions of " + ends.stream().mapToLong(end -> end.offset()).sum());
    }
  }

  private static String value(int i) {
    return "record-" + i;
  }

  private static long total(Map<MetricName, ? extends Metric> metrics, String name) {
    return metrics.entrySet().stream()
        .filter(e -> e.getKey().name().equals(name) && e.getKey().group().equals("producer-metrics"))
        .map(e -> ((Number) e.getValue().metricValue()).longValue())
        .findFirst().orElseThrow();
  }
}
