import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/**
 * Counting BOOTSTRAP INPUT OUTPUT STATE_DIR is an exactly-once Streams application. For each input
 * record it writes "VALUE=N", where N counts the records with that value so far.
 */
public final class Counting {
  private Counting() {}

  public static void main(String[] args) {
    var config = new Properties();
    config.putAll(Map.of(
        "bootstrap.servers", args[0],
        "application.id", args[1],
        "state.dir", args[3],
        "processing.guarantee", "exactly_once_v2",
        "statestore.cache.max.bytes", 0,
        "producer.transaction.timeout.ms", 120_000,
        "default.key.serde", Serdes.StringSerde.class,
        "default.value.serde", Serdes.StringSerde.class,
        // With these, a successor need not wait for a killed instance to time out.
        "main.consumer.group.instance.id", "only",
        "main.consumer.heartbeat.interval.ms", 500));

    var builder = new StreamsBuilder();
    builder.<String, String>stream(args[1])
        .groupBy((key, value) -> value)
        .count(Materialized.as(Stores.inMemoryKeyValueStore("counts")))
        .toStream()
        .mapValues((value, count) -> value + "=" + count)
        .to(args[2]);
    var streams = new KafkaStreams(builder.build(), config);
    streams.setUncaughtExceptionHandler(e -> {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
      return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
    });
    streams.start();
  }
}
