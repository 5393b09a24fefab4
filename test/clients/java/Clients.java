import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Clients of text records, with default settings but for those given. */
final class Clients {
  private Clients() {}

  static KafkaProducer<String, String> producer(String bootstrap, Map<String, Object> settings) {
    var config = new HashMap<>(settings);
    config.put("bootstrap.servers", bootstrap);
    return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
  }

  /** The consumer starts at the oldest record and commits only when told to. */
  static KafkaConsumer<String, String> consumer(String bootstrap, Map<String, Object> settings) {
    var config = new HashMap<>(settings);
    config.putAll(Map.of("bootstrap.servers", bootstrap, "auto.offset.reset", "earliest", "enable.auto.commit", false));
    return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
  }
}
