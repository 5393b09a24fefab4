import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** The driver of the Java client, served over HTTP in the form that remote.go describes. */
public final class Driver {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final int MAX_BYTES = 16 << 20;

  private record Reader(Consumer<String, String> consumer, String topic) {}

  private final String bootstrap;
  private final Admin admin;
  private final Map<Integer, Reader> readers = new ConcurrentHashMap<>();

  private Driver(String bootstrap) {
    this.bootstrap = bootstrap;
    admin = Admin.create(Map.of("bootstrap.servers", bootstrap));
  }

  public static void main(String[] args) throws IOException {
    var driver = new Driver(args[1]);
    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])), 0);
    server.createContext("/", driver::handle);
    server.setExecutor(Executors.newCachedThreadPool());
    server.start();
  }

  private void handle(HttpExchange exchange) throws IOException {
    int status = 200;
    String body;
    try {
      body = JSON.writeValueAsString(call(exchange.getRequestURI().getPath().substring(1), JSON.readTree(exchange.getRequestBody())));
    } catch (Exception e) {
      e.printStackTrace();
      status = 500;
      body = e.toString();
    }
    try (exchange) {
      exchange.sendResponseHeaders(status, 0);
      exchange.getResponseBody().write(body.getBytes(StandardCharsets.UTF_8));
    }
  }

  private Object call(String method, JsonNode args) throws Exception {
    String topic = args.path("topic").asText();
    switch (method) {
      case "produce" -> produce(topic, args);
      case "consume" -> readers.put(args.get("consumer").asInt(), new Reader(consume(topic, args), topic));
      case "create" -> admin.createTopics(List.of(new NewTopic(topic, args.get("partitions").asInt(), (short) 3))).all().get();
      case "delete" -> admin.deleteTopics(List.of(topic)).all().get();
      case "brokers" -> {
        return admin.describeCluster().nodes().get().stream().map(node -> node.host() + ":" + node.port()).toList();
      }
      case "groups" -> {
        return admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
      }
      case "config" -> {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        return admin.describeConfigs(List.of(resource)).all().get().get(resource).get(args.get("key").asText()).value();
      }
      default -> {
        return callConsumer(readers.get(args.get("consumer").asInt()), method, args);
      }
    }
    return null;
  }

  private void produce(String topic, JsonNode args) throws Exception {
    var settings = new HashMap<String, Object>(Map.of(
        "compression.type", args.get("codec").asText(),
        "acks", args.get("acks").asText(),
        "enable.idempotence", args.get("idempotent").asBoolean(),
        "max.request.size", MAX_BYTES));
    boolean transactional = !args.get("transactionalId").asText().isEmpty();
    if (transactional) settings.put("transactional.id", args.get("transactionalId").asText());
    try (var producer = Clients.producer(bootstrap, settings)) {
      if (transactional) producer.initTransactions();
      for (JsonNode batch : args.get("batches")) {
        if (transactional) producer.beginTransaction();
        var sent = new ArrayList<Future<?>>();
        for (JsonNode r : batch.get("records")) {
          sent.add(producer.send(new ProducerRecord<>(topic, r.get("partition").asInt(), null, r.get("value").asText())));
        }
        for (var future : sent) future.get();
        if (batch.get("abort").asBoolean()) producer.abortTransaction();
        else if (transactional) producer.commitTransaction();
      }
    }
  }

  private Consumer<String, String> consume(String topic, JsonNode args) {
    String group = args.get("group").asText();
    var settings = new HashMap<String, Object>(Map.of(
        "group.protocol", args.get("protocol").asText(),
        "client.rack", args.get("rack").asText(),
        "fetch.max.wait.ms", args.get("fetchWaitMs").asInt(),
        "isolation.level", args.get("readCommitted").asBoolean() ? "read_committed" : "read_uncommitted"));
    if (!group.isEmpty()) settings.put("group.id", group);
    if (args.get("protocol").asText().equals("classic")) {
      settings.put("session.timeout.ms", args.get("sessionMs").asInt());
      settings.put("heartbeat.interval.ms", args.get("heartbeatMs").asInt());
    }
    var consumer = Clients.consumer(bootstrap, settings);
    if (group.isEmpty()) {
      consumer.assign(IntStream.range(0, args.get("partitions").asInt()).mapToObj(p -> new TopicPartition(topic, p)).toList());
    } else {
      consumer.subscribe(List.of(topic));
    }
    return consumer;
  }

  private static Object callConsumer(Reader reader, String method, JsonNode args) {
    var consumer = reader.consumer();
    var partition = new TopicPartition(reader.topic(), args.path("partition").asInt());
    var records = new ArrayList<Map<String, Object>>();
    switch (method) {
      case "poll" -> consumer.poll(Duration.ofMillis(100))
          .forEach(r -> records.add(Map.of("partition", r.partition(), "offset", r.offset(), "value", r.value())));
      case "commit" -> consumer.commitSync();
      case "seek" -> consumer.seek(partition, args.get("offset").asLong());
      case "pause" -> {
        if (args.get("paused").asBoolean()) consumer.pause(List.of(partition));
        else consumer.resume(List.of(partition));
      }
      case "close" -> consumer.close();
      default -> throw new IllegalArgumentException(method);
    }
    return records;
  }
}
