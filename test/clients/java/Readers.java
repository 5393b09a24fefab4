import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.common.TopicPartition;

/** The Java consumers of readers.go, which describes the arguments and the output. */
public final class Readers {
  private Readers() {}

  public static void main(String[] args) {
    Thread.setDefaultUncaughtExceptionHandler((thread, e) -> {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    for (int i = 3; i < args.length; i++) {
      String[] reader = args[i].split(" ");
      new Thread(() -> read(args[0], Integer.parseInt(args[1]), Integer.parseInt(args[2]), reader[0], reader[1], reader[2])).start();
    }
  }

  private static void read(String topic, int partitions, int commitEvery, String number, String group, String bootstrap) {
    var consumer = Clients.consumer(bootstrap, Map.of("group.id", group));
    consumer.assign(IntStream.range(0, partitions).mapToObj(p -> new TopicPartition(topic, p)).toList());
    for (int count = 0; ; ) {
      for (var record : consumer.poll(Duration.ofSeconds(1))) {
        if (++count % commitEvery == 0) {
          consumer.commitSync();
        }
        String[] value = record.value().split(" ");
        long micros = ChronoUnit.MICROS.between(Instant.ofEpochMilli(Long.parseLong(value[2])), Instant.now());
        System.out.println(String.join(" ", "delivered", number, value[1], value[2], Long.toString(micros)));
      }
    }
  }
}
