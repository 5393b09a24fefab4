import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Sharing BOOTSTRAP TOPIC MODE COUNT runs two share consumers until they have accepted COUNT
 * records. If MODE is explicit, a record whose value ends in 7 is released once first. Each delivery
 * is printed as "VALUE DELIVERY_COUNT", and a failed acknowledgement ends the program.
 */
public final class Sharing {
  private Sharing() {}

  public static void main(String[] args) {
    Thread.setDefaultUncaughtExceptionHandler((thread, e) -> {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    var wanted = new AtomicInteger(Integer.parseInt(args[3]));
    for (int i = 0; i < 2; i++) new Thread(() -> consume(args[0], args[1], args[2], wanted)).start();
  }

  private static void consume(String bootstrap, String topic, String mode, AtomicInteger wanted) {
    Map<String, Object> config = Map.of(
        "bootstrap.servers", bootstrap, "group.id", topic, "share.acknowledgement.mode", mode, "max.poll.records", 50);
    try (var consumer = new KafkaShareConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(topic));
      while (wanted.get() > 0) {
        for (var r : consumer.poll(Duration.ofMillis(200))) {
          short delivery = r.deliveryCount().orElseThrow();
          System.out.println(r.value() + " " + delivery);
          boolean explicit = mode.equals("explicit");
          boolean release = explicit && delivery == 1 && r.value().endsWith("7");
          if (explicit) consumer.acknowledge(r, release ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT);
          if (!release) wanted.decrementAndGet();
        }
        consumer.commitSync().values().forEach(outcome -> outcome.ifPresent(e -> {
          throw e;
        }));
      }
    }
  }
}
