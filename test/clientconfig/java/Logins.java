import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HexFormat;
import java.util.Map;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.common.security.JaasContext;
import org.apache.kafka.common.utils.Utils;

/** Prints for each file the user and password that Kafka's tools would send, in hex, or "refused". */
public final class Logins {
    private Logins() {}

    public static void main(String[] files) {
        for (String file : files) {
            try {
                AdminClientConfig config = new AdminClientConfig(Utils.loadProps(file));
                Map<String, ?> options = JaasContext.loadClientContext(config.values()).configurationEntries().get(0).getOptions();
                System.out.println(hex(options.get("username")) + " " + hex(options.get("password")));
            } catch (Exception e) {
                System.out.println("refused");
            }
        }
    }

    private static String hex(Object value) {
        if (((String) value).isEmpty()) {
            throw new IllegalArgumentException("no broker accepts an empty user or password");
        }
        return HexFormat.of().formatHex(((String) value).getBytes(UTF_8));
    }
}
