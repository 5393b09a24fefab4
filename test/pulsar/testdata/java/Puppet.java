import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SubscriptionType;

/** Usage: Puppet URL TOPIC PART. See puppet_test.go. */
public final class Puppet {
    private Puppet() {}

    public static void main(String[] args) {
        try (var client = PulsarClient.builder().serviceUrl(args[0]).build()) {
            switch (args[2]) {
                case "consumer" -> consume(client, args[1]);
                case "exclusive" -> produce(client, args[1], ProducerAccessMode.Exclusive);
                case "standby" -> produce(client, args[1], ProducerAccessMode.WaitForExclusive);
                default -> throw new IllegalArgumentException(args[2]);
            }
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private static void consume(PulsarClient client, String topic) throws Exception {
        var consumer = client.newConsumer().topic(topic).subscriptionName("s").subscriptionType(SubscriptionType.Shared)
                .consumerName("c").subscribe();
        System.out.println("> ready");
        while (true) {
            consumer.receive();
            System.out.println("> received");
        }
    }

    private static void produce(PulsarClient client, String topic, ProducerAccessMode mode) throws Exception {
        var producer = client.newProducer().topic(topic).producerName("p").accessMode(mode).create();
        System.out.println("> ready");
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        while (input.readLine() != null) {
            producer.send(new byte[1]);
            System.out.println("> sent");
        }
    }
}
