import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import java.util.Set;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.common.policies.data.TenantInfo;
import org.apache.pulsar.packages.management.core.common.PackageMetadata;

/**
 * Usage: Admin URL NEW_TENANT FOLDER TOPIC... Each topic holds one message. It prints
 * what it sees, which must be the same through Culvert as without it.
 */
public final class Admin {
    private Admin() {}

    public static void main(String[] args) {
        try (var admin = PulsarAdmin.builder().serviceHttpUrl(args[0]).build()) {
            namespace(admin, args[1]);
            upload(admin, args[1], Path.of(args[2]));
            for (String topic : List.of(args).subList(3, args.length)) {
                topic(admin, topic);
            }
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private static void namespace(PulsarAdmin admin, String tenant) throws Exception {
        admin.tenants().createTenant(tenant, TenantInfo.builder().allowedClusters(Set.of("test")).build());
        admin.namespaces().createNamespace(tenant + "/n", 8);
        String topic = tenant + "/n/t";
        admin.topics().createPartitionedTopic(topic, 4);
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        System.out.println("> partitions " + admin.topics().getPartitionedStats(topic, true).getPartitions().size());
        admin.topics().deletePartitionedTopic(topic);
        System.out.println("> brokers " + admin.brokers().getActiveBrokers().size());
    }

    private static void upload(PulsarAdmin admin, String tenant, Path folder) throws Exception {
        byte[] content = new byte[48 << 20];
        new Random(1).nextBytes(content);
        Path up = Files.write(folder.resolve("up"), content);
        String name = "function://" + tenant + "/n/p@1";
        admin.packages().upload(PackageMetadata.builder().description("test").build(), name, up.toString());
        admin.packages().download(name, folder.resolve("down").toString());
        System.out.println("> first difference " + Files.mismatch(up, folder.resolve("down")));
    }

    private static void topic(PulsarAdmin admin, String topic) throws Exception {
        admin.topics().createSubscription(topic, "new", MessageId.earliest);
        System.out.println("> backlog " + admin.topics().getStats(topic).getSubscriptions().get("new").getMsgBacklog());
        var peeked = admin.topics().peekMessages(topic, "new", 1).get(0);
        System.out.println("> key " + peeked.getKey() + ", property " + peeked.getProperty("myKey"));
        try {
            admin.topics().createSubscription(topic, "new", MessageId.earliest);
        } catch (PulsarAdminException e) {
            System.out.println("> second time " + e.getStatusCode());
        }
        admin.topics().delete(topic, true);
    }
}
