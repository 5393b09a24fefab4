import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.ProducerRecord;

/** The Java producers of writers.go, which describes the arguments and the output. */
public final class Writers {
  private static final Map<String, Map<String, Object>> MODES = Map.of(
      "idempotent", Map.of(),
      "acks=all", Map.of("enable.idempotence", false),
      "acks=0", Map.of("acks", "0"));

  private Writers() {}

  public static void main(String[] args) {
    Thread.setDefaultUncaughtExceptionHandler((thread, e) -> {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    for (int i = 3; i < args.length; i++) {
      String[] writer = args[i].split(" ");
      new Thread(() -> write(args[0], Integer.parseInt(args[1]), Long.parseLong(args[2]), writer[0], writer[1], writer[2])).start();
    }
  }

  private static void write(String topic, int partitions, long intervalMillis, String number, String mode, String bootstrap) {
    var producer = Clients.producer(bootstrap, MODES.get(mode));
    for (int sequence = 0; ; sequence++) {
      String value = number + " " + sequence + " " + System.currentTimeMillis();
      System.out.println("sent " + value);
      long start = System.nanoTime();
      producer.send(new ProducerRecord<>(topic, sequence % partitions, null, value), (metadata, e) -> System.out.println(e == null
          ? "delivered " + value + " " + (System.nanoTime() - start) / 1000
          : "failed " + value + " " + e.getClass().getSimpleName()));
      LockSupport.parkNanos(Duration.ofMillis(intervalMillis / 2 + ThreadLocalRandom.current().nextLong(intervalMillis)).toNanos());
    }
  }
}
