import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.BatcherBuilder;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.transaction.Transaction;

/** Usage: Driver URL TOPIC_PREFIX PARTITIONED_TOPIC BUSY_TOPIC, or Driver URL TOPIC for transactions. */
public final class Driver {
    private static final int PATIENCE_SECONDS = 120;
    private static PulsarClient client;

    private Driver() {}

    /** The payload of the schema scenario. */
    public static final class Order {
        public int id;
    }

    public static void main(String[] args) {
        try {
            boolean transactions = args.length == 2;
            client = PulsarClient.builder().serviceUrl(args[0]).description("keepalive=60s").enableTransaction(transactions)
                    .operationTimeout(PATIENCE_SECONDS, TimeUnit.SECONDS).build();
            if (transactions) {
                transaction(args[1]);
            } else {
                subscriptions(args[2]);
                pattern(args[1] + "-pattern", args[0].startsWith("http") ? 1 : 86_400);
                schema(args[1] + "-schema");
                chunking(args[1] + "-chunks");
                keepBusy(args[3]);
            }
            System.exit(0);
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private static void subscriptions(String topic) throws Exception {
        try (var producer = producer(topic).batcherBuilder(BatcherBuilder.KEY_BASED).create()) {
            publish(producer, 0, 100);
        }
        for (SubscriptionType type : SubscriptionType.values()) {
            try (var consumer = consumer(Schema.BYTES).topic(topic).subscriptionName(type.name()).subscriptionType(type).subscribe()) {
                receive(consumer, 0, 100);
            }
        }
        try (var reader = client.newReader().topic(topic).startMessageId(MessageId.earliest).create()) {
            for (int n = 0; n < 100; n++) {
                check(reader.readNext(PATIENCE_SECONDS, TimeUnit.SECONDS) != null, "the reader lacks a message");
            }
        }
    }

    /** With polls a day apart, only a topic watcher can find a later topic. HTTP has no watchers. */
    private static void pattern(String prefix, int pollSeconds) throws Exception {
        try (var first = producer(prefix + "-a").create();
                var consumer = consumer(Schema.BYTES).topicsPattern("persistent://public/default/" + prefix + "-.*")
                        .patternAutoDiscoveryPeriod(pollSeconds, TimeUnit.SECONDS).subscribe()) {
            publish(first, 0, 5);
            receive(consumer, 0, 5);
            // The watcher starts in the background, and misses a topic that is created before it has.
            Message<byte[]> found = null;
            for (int n = 0; found == null; n++) {
                check(n < PATIENCE_SECONDS / 3, "no new topic was noticed");
                try (var later = producer(prefix + "-b" + n).create()) {
                    publish(later, 5, 6);
                }
                found = consumer.receive(3, TimeUnit.SECONDS);
            }
            check(found.getTopicName().contains("-b"), "received an old message");
        }
    }

    private static void schema(String topic) throws Exception {
        try (var producer = client.newProducer(Schema.AVRO(Order.class)).topic(topic).create();
                var consumer = consumer(Schema.AUTO_CONSUME()).topic(topic).subscribe()) {
            Order order = new Order();
            order.id = 7;
            producer.send(order);
            check(next(consumer).getValue().getField("id").equals(7), "the record changed");
        }
    }

    private static void chunking(String topic) throws Exception {
        byte[] payload = new byte[12 << 20];
        new Random(1).nextBytes(payload);
        try (var producer = producer(topic).enableBatching(false).enableChunking(true).create();
                var consumer = consumer(Schema.BYTES).topic(topic).subscribe()) {
            producer.send(payload);
            check(Arrays.equals(next(consumer).getData(), payload), "the payload changed");
        }
    }

    private static void transaction(String topic) throws Exception {
        try (var producer = producer(topic).create(); var consumer = consumer(Schema.BYTES).topic(topic).subscribe()) {
            for (String key : List.of("aborted", "committed")) {
                Transaction txn = client.newTransaction().build().get();
                producer.newMessage(txn).key(key).value(new byte[1]).send();
                (key.equals("aborted") ? txn.abort() : txn.commit()).get();
            }
            check(next(consumer).getKey().equals("committed"), "received the aborted message");
        }
    }

    private static void keepBusy(String topic) throws Exception {
        CompletableFuture<Void> inputClosed = CompletableFuture.runAsync(() -> {
            try {
                System.in.readAllBytes();
            } catch (IOException e) {
                e.printStackTrace();
            }
        });
        int sent = 0;
        try (var producer = producer(topic).accessMode(ProducerAccessMode.Exclusive).create();
                var consumer = consumer(Schema.BYTES).topic(topic).subscribe()) {
            for (; !inputClosed.isDone(); sent += 20) {
                publish(producer, sent, sent + 20);
                receive(consumer, sent, sent + 20);
                System.out.println("round trip");
            }
        }
        System.out.println("sent " + sent + " in all");
    }

    private static ProducerBuilder<byte[]> producer(String topic) {
        return client.newProducer().topic(topic).sendTimeout(0, TimeUnit.SECONDS);
    }

    private static <T> ConsumerBuilder<T> consumer(Schema<T> schema) {
        return client.newConsumer(schema).subscriptionName("s").subscriptionInitialPosition(SubscriptionInitialPosition.Earliest);
    }

    private static void publish(Producer<byte[]> producer, int from, int to) throws Exception {
        List<CompletableFuture<MessageId>> sends = new ArrayList<>();
        for (int n = from; n < to; n++) {
            sends.add(producer.newMessage().key(Integer.toString(n)).value(new byte[100]).sendAsync());
        }
        for (var send : sends) {
            send.get(PATIENCE_SECONDS, TimeUnit.SECONDS);
        }
    }

    private static void receive(Consumer<byte[]> consumer, int from, int to) throws Exception {
        Set<Integer> seen = new HashSet<>();
        while (seen.size() < to - from) {
            int n = Integer.parseInt(next(consumer).getKey());
            if (from <= n && n < to) {
                seen.add(n);
            }
        }
    }

    private static <T> Message<T> next(Consumer<T> consumer) throws Exception {
        Message<T> message = consumer.receive(PATIENCE_SECONDS, TimeUnit.SECONDS);
        check(message != null, "no message came on " + consumer.getTopic());
        consumer.acknowledgeAsync(message);
        return message;
    }

    private static void check(boolean condition, String problem) {
        if (!condition) {
            throw new IllegalStateException(problem);
        }
    }
}
