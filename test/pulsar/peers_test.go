package pulsar_test

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/test/harness"
)

// twoClusters are ours, which Culvert stands in front of, and its peer.
type twoClusters struct{ ours, peer *openCluster }

func TestTwoClusters(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts four brokers")
	}
	c := twoClusters{
		ours: startOpenCluster(t, newCluster(t), "transactionCoordinatorEnabled=false", "clusterMigrationCheckDurationSeconds=1"),
		peer: startOpenCluster(t, &cluster{port: harness.FreePorts(t, httpsPorts+2)}, "transactionCoordinatorEnabled=false", "clusterName=peer"),
	}
	c.ours.admin(t, http.MethodPut, "clusters/peer", c.peerAt(c.peer.broker(0)))
	c.ours.admin(t, http.MethodPost, "clusters/test/peers", `["peer"]`)
	c.ours.admin(t, http.MethodPost, "tenants/public", `{"allowedClusters": ["test", "peer"]}`)
	c.ours.admin(t, http.MethodPut, "namespaces/public/theirs", "")
	c.ours.admin(t, http.MethodPost, "namespaces/public/theirs/replication", `["peer"]`)
	c.peer.admin(t, http.MethodPut, "namespaces/public/theirs", "")

	// Our brokers name the peer by one address, which only a direct client may be able to reach.
	for _, way := range []struct{ name, url, peer string }{
		{"direct", "pulsar://" + c.ours.broker(0), c.peer.broker(0)},
		{"culvert", "pulsar://" + c.ours.onlyWayIn(t).Addr, c.peer.hidden(0)},
		{"http", "http://" + c.ours.onlyWayIn(t).Addr, c.peer.hidden(0)},
	} {
		c.ours.admin(t, http.MethodPost, "clusters/peer", c.peerAt(way.peer))
		c.ours.admin(t, http.MethodPost, "clusters/test/migrate?migrated=false", c.peerAt(way.peer))
		c.awaitRedirect(t, way.peer)
		t.Run("peer, "+way.name, func(t *testing.T) { c.testPeer(t, way.url) })
		t.Run("migration, "+way.name, func(t *testing.T) { c.testMigration(t, way.url) })
	}
	t.Run("peer beyond the list", func(t *testing.T) {
		proxy := c.ours.onlyWayIn(t, "--allow-brokers", c.ours.hidden(1))
		app := newClient(t, pulsar.ClientOptions{URL: "pulsar://" + proxy.Addr})
		_, err := app.CreateProducer(pulsar.ProducerOptions{Topic: "public/theirs/t"})
		if err == nil || !strings.Contains(app.logged(), "the cluster names the broker "+c.peer.hidden(0)) {
			t.Errorf("a producer for the peer's topic got %v", err)
		}
	})
}

func (c twoClusters) peerAt(broker string) string {
	return fmt.Sprintf(`{"serviceUrl": "http://%s", "brokerServiceUrl": "pulsar://%s"}`, c.peer.hidden(httpPorts), broker)
}

// awaitRedirect waits until both our brokers send the peer's topics to the given address.
func (c twoClusters) awaitRedirect(t *testing.T, peer string) {
	t.Helper()
	for broker := range 2 {
		conn := connect(t, c.ours.broker(broker), wire.NewConnect("test", "", ""))
		harness.Eventually(t, "a redirect to the peer", func() error {
			found, err := pulsartest.Call(conn, wire.NewLookup(1, "persistent://public/theirs/t", false))
			if url := found.Body.Text(wire.FoundURL); err == nil && url != "pulsar://"+peer {
				err = fmt.Errorf("the topic is at %s", url)
			}
			return err
		})
	}
}

// testPeer writes to the peer, and then to our own topics while our brokers stand still.
func (c twoClusters) testPeer(t *testing.T, url string) {
	for range 4 {
		topic := "public/theirs/" + newTopic()
		publish(t, newClient(t, pulsar.ClientOptions{URL: url}).producer(t, pulsar.ProducerOptions{Topic: topic}), 0, 5, 10)()
		c.peer.direct.storedOnce(t, topic, 5)
	}
	for broker := range 2 {
		c.ours.freeze(t, broker, 5*time.Second)
	}
	tests := map[string]func(*testing.T){}
	for n := range 10 {
		tests[strconv.Itoa(n)] = func(t *testing.T) {
			topic := newTopic()
			publish(t, newClient(t, pulsar.ClientOptions{URL: url}).producer(t, pulsar.ProducerOptions{Topic: topic}), 0, 5, 10)()
			c.ours.direct.storedOnce(t, topic, 5)
		}
	}
	together(t, tests)
}

// testMigration moves a namespace to the peer under a producer and a consumer.
func (c twoClusters) testMigration(t *testing.T, url string) {
	namespace := "public/" + newTopic()
	c.ours.admin(t, http.MethodPut, "namespaces/"+namespace, "")
	c.peer.admin(t, http.MethodPut, "namespaces/"+namespace, "")
	app, topic, stays := newClient(t, pulsar.ClientOptions{URL: url}), namespace+"/t", newTopic()
	consumer := app.consumer(t, pulsar.ConsumerOptions{Topic: topic})
	moving, staying := app.producer(t, pulsar.ProducerOptions{Topic: topic}), app.producer(t, pulsar.ProducerOptions{Topic: stays})
	publish(t, moving, 100, 105, 10)()
	receive(t, consumer, 100, 105)
	c.peer.admin(t, http.MethodPut, "persistent/"+topic, "")

	c.ours.admin(t, http.MethodPost, "namespaces/"+namespace+"/migration", "true")
	harness.Eventually(t, "the producer's move", func() error {
		if !strings.Contains(string(c.peer.admin(t, http.MethodGet, "persistent/"+topic+"/stats", "")), moving.Name()) {
			return errors.New("the peer does not have it")
		}
		return nil
	})
	publish(t, moving, 0, 5, 10)()
	publish(t, staying, 0, 5, 10)()
	receive(t, consumer, 0, 5)
	c.peer.direct.storedOnce(t, topic, 5)
	c.ours.direct.storedOnce(t, stays, 5)
}
