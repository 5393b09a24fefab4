// Package instances runs three Culverts in front of real Kafka, in both of the
// ways they can be deployed, and rolls, reloads and kills them under load.
package instances

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

const instanceCount = 3

func TestInstances(t *testing.T) {
	kafka := harness.StartKafka(t, harness.KafkaOptions{Properties: []string{"broker.rack=rack-@ID@", "broker.session.timeout.ms=600000"}})
	harness.Together(t,
		harness.Subtest{Name: "LoadBalancer", Run: func(t *testing.T) { behindLoadBalancer(t, kafka) }},
		harness.Subtest{Name: "SharedList", Run: func(t *testing.T) { fromSharedList(t, kafka) }},
	)
	for i, view := range harness.Views {
		if i == 0 || !testing.Short() {
			t.Run("Reloads, "+view.Name, func(t *testing.T) { reloads(t, kafka, view) })
		}
	}
}

// disturb rolls the instances and then kills them, one at a time. While one is
// away, records must flow and whileAway is called.
func disturb(t *testing.T, app application, proxies []*harness.Culvert, whileAway, whenBack func(i int)) {
	t.Helper()
	round := func(signal syscall.Signal) (start time.Time) {
		start = time.Now()
		for i, proxy := range proxies {
			proxy.Signal(t, signal)
			if status := proxy.Wait(t); signal == syscall.SIGTERM && status != 0 {
				t.Errorf("a drained instance exited with status %d", status)
			}
			app.load.AwaitProgress(t)
			whileAway(i)
			proxy.Restart(t)
			whenBack(i)
			app.awaitProgress(t)
		}
		return start
	}
	app.expectUndisturbed(t, round(syscall.SIGTERM))
	// A kill may take all of a client's connections, and TestAllConnectionsCut has the comparison for that.
	app.expectNoErrors(t, round(syscall.SIGKILL))
	t.Logf("%+v", app.load.Finish(t))
}

func behindLoadBalancer(t *testing.T, kafka *harness.Kafka) {
	front := harness.FreeAddr(t)
	config := "defaults\n mode tcp\n timeout connect 10s\n timeout client 10m\n timeout server 10m\n option redispatch\n" +
		"listen kafka\n bind " + front + "\n balance roundrobin\n option httpchk GET /readyz\n timeout check 30s\n"
	var proxies []*harness.Culvert
	for i := range instanceCount {
		admin := harness.FreePorts(t, 1)
		proxies = append(proxies, kafka.Culvert(t, "--advertise", front, "--admin", harness.Loopback(admin)))
		config += fmt.Sprintf(" server culvert%d %s check port %d inter 200ms rise 1 fall 1\n", i, proxies[i].Addr, admin)
	}
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	harness.Check(t, os.WriteFile(file, []byte(config), 0o600))
	harness.Start(t, exec.Command("haproxy", "-db", "-f", file)).AwaitListening(t, front)

	oneAddress := func(i int) {
		other := proxies[(i+1)%instanceCount]
		if got := brokers(metadata(t, other.Addr)); !slices.Equal(got, []string{front}) {
			t.Errorf("a replica lists the brokers %q, want only the load balancer", got)
		}
	}
	disturb(t, startApplication(t, kafka, front), proxies, oneAddress, oneAddress)
}

func fromSharedList(t *testing.T, kafka *harness.Kafka) {
	// Instance i has id 101+i and shares its rack with broker 1+i.
	var addrs, list []string
	for i := range instanceCount {
		addrs = append(addrs, harness.FreeAddr(t))
		list = append(list, fmt.Sprintf("%d=%s/rack-%d", 101+i, addrs[i], 1+i))
	}
	var proxies []*harness.Culvert
	for i, addr := range addrs {
		proxies = append(proxies, harness.StartCulvertAt(t, addr, append([]string{
			"kafka", "--listen", addr, "--instances", strings.Join(list, ","), "--instance-id", fmt.Sprint(101 + i),
		}, kafka.Flags(t)...)...))
	}
	topic := kafka.Topic(t, 12)
	var groups []string
	for i := range 9 {
		groups = append(groups, fmt.Sprint(topic, i))
		harness.Check(t, kafka.Admin(t).CommitAllOffsets(harness.Context(t), groups[i], kadm.Offsets{topic: {0: {Topic: topic, LeaderEpoch: -1}}}))
	}

	all := func(int) {
		awaitMembers(t, addrs)
		checkListing(t, addrs, topic, groups)
		for _, addr := range addrs {
			for _, p := range metadata(t, addr, topic).Topics[0].Partitions {
				if want := 100 + harness.Leader(p.Partition); p.Leader != want {
					t.Errorf("%s gives partition %d to instance %d, want %d in its leader's rack", addr, p.Partition, p.Leader, want)
				}
			}
		}
	}
	without := func(i int) {
		rest := slices.Delete(slices.Clone(addrs), i, i+1)
		awaitMembers(t, rest)
		checkListing(t, rest, topic, groups)
	}
	all(0)
	disturb(t, startApplication(t, kafka, strings.Join(addrs, ",")), proxies, without, all)
}

func metadata(t *testing.T, addr string, topics ...string) *kmsg.MetadataResponse {
	t.Helper()
	request := &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{}}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response, err := request.RequestWith(harness.Context(t), harness.Dial(t, addr, "observer"))
	harness.Check(t, err)
	return response
}

func brokers(metadata *kmsg.MetadataResponse) []string {
	var addrs []string
	for _, broker := range metadata.Brokers {
		addrs = append(addrs, fmt.Sprintf("%s:%d", broker.Host, broker.Port))
	}
	slices.Sort(addrs)
	return addrs
}

// awaitMembers waits until each of the instances lists exactly these.
func awaitMembers(t *testing.T, addrs []string) {
	t.Helper()
	harness.Eventually(t, "the instances to agree", func() error {
		for _, addr := range addrs {
			if got := brokers(metadata(t, addr)); !slices.Equal(got, slices.Sorted(slices.Values(addrs))) {
				return fmt.Errorf("%s lists %q, want %q", addr, got, addrs)
			}
		}
		return nil
	})
}

// checkListing asks each instance, as an admin client does, for the groups that start with prefix.
func checkListing(t *testing.T, addrs []string, prefix string, want []string) {
	t.Helper()
	var got []string
	for _, addr := range addrs {
		response, err := (&kmsg.ListGroupsRequest{Version: 4}).RequestWith(harness.Context(t), harness.Dial(t, addr, "observer"))
		harness.Check(t, err)
		harness.Check(t, kerr.ErrorForCode(response.ErrorCode))
		for _, group := range response.Groups {
			if strings.HasPrefix(group.Group, prefix) {
				got = append(got, group.Group)
			}
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the instances list the groups %q, want %q", got, want)
	}
}
