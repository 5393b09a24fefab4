import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;

/**
 * Load BOOTSTRAP PLAIN_TOPIC TRANSACTIONAL_TOPIC PARTITIONS is an application with default timeouts:
 * an idempotent producer, a transactional one that aborts every fifth transaction, and a
 * read_committed consumer in a group. The producers stop when standard input closes.
 *
 * <p>It prints "KIND MILLIS DETAIL" for all that it is told, as load.go reads it. A record's value is
 * "STREAM PARTITION SEQUENCE MILLIS_WHEN_SENT".
 */
public final class Load {
  private static volatile boolean stopping;
  private static String bootstrap;
  private static int partitions;

  private Load() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    Thread.setDefaultUncaughtExceptionHandler((thread, e) -> {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    bootstrap = args[0];
    partitions = Integer.parseInt(args[3]);
    new Thread(() -> consume(List.of(args[1], args[2]))).start();
    var producers = List.of(new Thread(() -> produce(args[1])), new Thread(() -> transact(args[2])));
    producers.forEach(Thread::start);
    System.in.readAllBytes();
    stopping = true;
    for (var producer : producers) producer.join();
    report("finished", "");
  }

  private static void report(String kind, Object detail) {
    System.out.println(kind + " " + System.currentTimeMillis() + " " + detail.toString().replace('\n', ' '));
  }

  private static ProducerRecord<String, String> record(String topic, String stream, int sequence) {
    int partition = sequence % partitions;
    return new ProducerRecord<>(topic, partition, null, stream + " " + partition + " " + sequence + " " + System.currentTimeMillis());
  }

  private static void pause(int millis) {
    LockSupport.parkNanos(Duration.ofMillis(millis).toNanos());
  }

  private static void produce(String topic) {
    try (var producer = Clients.producer(bootstrap, Map.of("linger.ms", 20))) {
      for (int sequence = 0; !stopping; sequence++) {
        var record = record(topic, "plain", sequence);
        producer.send(record, (metadata, e) -> {
          if (e != null) report("error", e);
          report(e == null ? "acknowledged" : "unknown", record.value());
        });
        pause(25);
      }
    }
  }

  /** A failure that an abort cannot mend costs the producer, and its successor fences it. */
  private static void transact(String topic) {
    for (int number = 0; !stopping; ) {
      try (var producer = Clients.producer(bootstrap, Map.of("transactional.id", topic))) {
        insist(producer::initTransactions);
        while (!stopping) {
          transaction(producer, topic, number++);
          pause(500);
        }
      } catch (KafkaException e) {
        report("error", e);
      }
    }
  }

  private static void transaction(Producer<String, String> producer, String topic, int number) {
    var values = new ArrayList<String>();
    String outcome = "unknown";
    try {
      producer.beginTransaction();
      try {
        for (int i = 0; i < 2 * partitions; i++) {
          var record = record(topic, "transactional", 2 * partitions * number + i);
          values.add(record.value());
          producer.send(record);
        }
        producer.flush();
        if (number % 5 != 4) {
          insist(producer::commitTransaction);
          outcome = "committed";
          return;
        }
      } catch (KafkaException e) {
        report("error", e);
      }
      insist(producer::abortTransaction);
      outcome = "aborted";
    } finally {
      for (String value : values) report(outcome, value);
    }
  }

  /** After a timeout, the client allows nothing but the same call again. */
  private static void insist(Runnable call) {
    while (true) {
      try {
        call.run();
        return;
      } catch (TimeoutException e) {
        report("error", e);
      }
    }
  }

  private static void consume(List<String> topics) {
    var consumer = Clients.consumer(bootstrap, Map.of("group.id", topics.get(0), "isolation.level", "read_committed"));
    consumer.subscribe(topics, new ConsumerRebalanceListener() {
      @Override
      public void onPartitionsAssigned(Collection<TopicPartition> assigned) {}

      @Override
      public void onPartitionsRevoked(Collection<TopicPartition> revoked) {
        report("revoked", revoked.size());
      }
    });
    for (long commitDue = 0; ; ) {
      try {
        consumer.poll(Duration.ofMillis(200)).forEach(record -> report("read", record.value()));
        if (System.currentTimeMillis() > commitDue) {
          consumer.commitSync();
          commitDue = System.currentTimeMillis() + 1000;
        }
      } catch (KafkaException e) {
        report("error", e);
      }
    }
  }
}
