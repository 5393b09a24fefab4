package pulsar_test

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"culvert/test/harness"
)

// openCluster needs no login. It keeps ghosts for 200 s and deduplicates, and
// only broker 1 has the liveness check.
type openCluster struct {
	*cluster
	direct *client
}

func startOpenCluster(t *testing.T, c *cluster, settings ...string) *openCluster {
	t.Helper()
	settings = append(settings, "keepAliveIntervalSeconds=100", "brokerDeduplicationEnabled=true", "0:connectionLivenessCheckTimeoutMillis=0")
	for n := range 2 {
		settings = append(settings, fmt.Sprintf("%d:advertisedListeners=inside:pulsar://%s,outside:pulsar://%s", n, c.broker(n), c.hidden(n)))
	}
	c.start(t, settings...)
	for n := range 32 { // On a busy machine, the load manager gives every bundle to one broker.
		c.topicOn(t, n%2)
	}
	return &openCluster{c, newClient(t, pulsar.ClientOptions{URL: "pulsar://" + c.broker(directSeed)})}
}

func TestOpenCluster(t *testing.T) {
	c := startOpenCluster(t, newCluster(t), "transactionCoordinatorEnabled=false", "haProxyProtocolEnabled=true",
		"webSocketServiceEnabled=true", "statusFilePath=port", "enablePackagesManagement=true",
		"packagesManagementStorageProvider=org.apache.pulsar.packages.management.storage.filesystem.FileSystemPackagesStorageProvider")
	t.Run("go", func(t *testing.T) { c.testGoClient(t, "pulsar://"+c.culvert(t).Addr) })
	t.Run("go over http", func(t *testing.T) { c.testGoClient(t, "http://"+c.onlyWayIn(t).Addr) })
	t.Run("others", func(t *testing.T) { c.testOtherClients(t, "pulsar", c.culvert) })
	t.Run("others over http", func(t *testing.T) { c.testOtherClients(t, "http", c.onlyWayIn) })
	t.Run("web", c.testWeb)
	t.Run("ghosts", c.testGhosts)
	together(t, map[string]func(*testing.T){"pauses": c.testPauses, "rules": c.testRules})
	t.Run("paused broker", c.testPausedBroker)
}

// culvert starts a proxy whose first bootstrap broker accepts and says nothing.
//
// No client can dial around it unnoticed. --advertise makes it name broker 1 by
// an alias that resolves nowhere, and each client has its path to broker 0 cut
// in front of Culvert, which has to end in an eviction.
func (c *openCluster) culvert(t *testing.T, flags ...string) *harness.Culvert {
	t.Helper()
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	harness.Check(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	return startCulvert(t, append([]string{
		"pulsar", "--brokers", fmt.Sprintf("pulsar://%s,%s", silent.Addr(), c.broker(0)),
		"--broker-listener", "inside", "--advertise", c.broker(1),
	}, flags...)...)
}

// onlyWayIn starts a proxy for both protocols, which knows the brokers only by their hidden name.
func (c *openCluster) onlyWayIn(t *testing.T, flags ...string) *harness.Culvert {
	t.Helper()
	return startCulvert(t, slices.Concat([]string{
		"pulsar", "--brokers", "pulsar://" + c.hidden(0), "--broker-http", "http://" + c.hidden(httpPorts),
	}, outside, flags)...)
}

// compared runs a test without Culvert and through it, at the same time.
func (c *openCluster) compared(t *testing.T, test func(t *testing.T, url string)) {
	t.Helper()
	ways := map[string]func(*testing.T){
		"direct":  func(t *testing.T) { test(t, "pulsar://"+c.broker(directSeed)) },
		"culvert": func(t *testing.T) { test(t, "pulsar://"+c.onlyWayIn(t).Addr) },
	}
	if !testing.Short() {
		ways["http"] = func(t *testing.T) { test(t, "http://"+c.onlyWayIn(t).Addr) }
	}
	together(t, ways)
}

func (c *openCluster) partitioned(t *testing.T) string {
	t.Helper()
	topic := newTopic()
	c.admin(t, http.MethodPut, "persistent/public/default/"+topic+"/partitions", "8")
	return topic
}

func (c *openCluster) unload(t *testing.T, topic string) {
	t.Helper()
	c.admin(t, http.MethodPut, "persistent/public/default/"+topic+"/unload", "")
}
