package view_test

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/view"
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// layout returns the brokers that a client is told of, and each partition's leader.
func layout(client *kafkatest.Client, topic *kafkatest.Topic) (brokers []string, leaders []int32) {
	resp := kafkatest.Ask[*kmsg.MetadataResponse](client, topic.Metadata())
	for _, b := range resp.Brokers {
		brokers = append(brokers, fmt.Sprintf("%d=%s:%d", b.NodeID, b.Host, b.Port))
	}
	leaders = make([]int32, len(topic.Partitions))
	for _, p := range resp.Topics[0].Partitions {
		leaders[p.Partition] = p.Leader
	}
	return brokers, leaders
}

// createGroups makes a group on each broker.
func createGroups(c *kafkatest.Cluster, topic *kafkatest.Topic) (groups []string) {
	for _, b := range c.Brokers {
		groups = append(groups, c.KeyOn(b, "group"))
		b.Connect().Do(topic.Commit(groups[len(groups)-1], kafkatest.Offsets{0: 0}))
	}
	return slices.Sorted(slices.Values(groups))
}

// listGroups joins the listings of several connections, as a client does.
func listGroups(clients ...*kafkatest.Client) (groups []string) {
	for _, client := range clients {
		for _, g := range kafkatest.Ask[*kmsg.ListGroupsResponse](client, &kmsg.ListGroupsRequest{Version: 4}).Groups {
			groups = append(groups, g.Group)
		}
	}
	return slices.Sorted(slices.Values(groups))
}

func TestOptions(t *testing.T) {
	a, b := view.Instance{ID: 0, Address: "a:1"}, view.Instance{ID: 1, Address: "b:1"}
	for want, options := range map[string]view.Options{
		"is not HOST:PORT":         {Advertise: "a:65536"},
		"not between 1 and":        {Brokers: view.MaxBrokers + 1},
		"excludes several":         {Instances: []view.Instance{a}, Brokers: 2},
		"not in the list":          {Instances: []view.Instance{b}},
		"repeats the id":           {Instances: []view.Instance{a, b, b}},
		"cannot be negative":       {Instances: []view.Instance{a, {ID: -1, Address: "c:1"}}},
		"cannot also be advertise": {Instances: []view.Instance{a}, Advertise: "c:1"},
	} {
		if err := options.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", options, err, want)
		}
	}
}

func TestHostOverride(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		topic, proxy := c.CreateTopic("t", 1), c.Proxy(kafka.Options{})
		client, other := proxy.Connect(), proxy.Connect()
		for id, want := range map[string]string{
			"host_override=localhost:19092":                "localhost:19092",
			"app,host_override=a-b.c:1-StreamThread-2,x=y": "a-b.c:1",
			"host_override=[::1]:2":                        "::1:2",
			"host_override=localhost":                      proxy.Address,
			"host_override=localhost:99999":                proxy.Address,
			"app":                                          proxy.Address,
		} {
			client.ID = id
			brokers, _ := layout(client, topic)
			equal(t, id, brokers, []string{"0=" + want})
			found := kafkatest.Ask[*kmsg.FindCoordinatorResponse](client, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
			equal(t, "coordinator", fmt.Sprint(found.Host, ":", found.Port), want)
			brokers, _ = layout(other, topic)
			equal(t, "another connection", brokers, []string{"0=" + proxy.Address})
		}
	})
}

func TestSeveralIDsAtOneAddress(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		topic := c.CreateTopic("t", 6)
		groups, proxy := createGroups(c, topic), c.Proxy(kafka.Options{Advertise: "one:1", View: view.Options{Brokers: 4}})
		client := proxy.ConnectJava()
		brokers, leaders := layout(client, topic)
		equal(t, "brokers", brokers, []string{"0=one:1", "1=one:1", "2=one:1", "3=one:1"})
		equal(t, "leaders", leaders, []int32{0, 1, 2, 0, 1, 2})
		equal(t, "the listing of a client that names no id", listGroups(client), groups)

		var clients []*kafkatest.Client
		for id := range int32(4) {
			clients = append(clients, proxy.ConnectFor(id))
		}
		equal(t, "the listings of one that does", listGroups(clients...), groups)
		dirs := kafkatest.Ask[*kmsg.DescribeLogDirsResponse](clients[3], &kmsg.DescribeLogDirsRequest{Version: 4}).Dirs
		equal(t, "directories of an id that stands for no broker", len(dirs), 1)
	})
}

func TestFranzNamesTheIDThatItMeans(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		createGroups(c, c.CreateTopic("t", 1))
		proxy := c.Proxy(kafka.Options{View: view.Options{Brokers: 3}})
		var counts []int
		for _, shard := range proxy.Franz(proxy.Address).RequestSharded(t.Context(), kmsg.NewPtrListGroupsRequest()) {
			counts = append(counts, len(shard.Resp.(*kmsg.ListGroupsResponse).Groups))
		}
		equal(t, "groups from each id", counts, []int{1, 1, 1})
	})
}

// startInstances starts one instance for each rack, with ids from 1.
func startInstances(c *kafkatest.Cluster, racks ...string) (proxies []*kafkatest.Proxy, clients []*kafkatest.Client) {
	var list []view.Instance
	for i, rack := range racks {
		list = append(list, view.Instance{ID: int32(i + 1), Address: fmt.Sprintf("10.2.0.%d:9092", i+1), Rack: rack})
	}
	for _, instance := range list {
		proxy := c.Proxy(kafka.Options{View: view.Options{Instances: list, InstanceID: instance.ID}})
		proxies, clients = append(proxies, proxy), append(clients, proxy.Connect())
	}
	time.Sleep(2 * time.Second)
	return proxies, clients
}

func TestInstancesAgreeAndSpread(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		topic := c.CreateTopic("t", 300)
		groups := createGroups(c, topic)
		_, clients := startInstances(c, "", "", "")
		brokers, leaders := layout(clients[0], topic)
		equal(t, "brokers", brokers, []string{"1=10.2.0.1:9092", "2=10.2.0.2:9092", "3=10.2.0.3:9092"})
		led, coordinators := map[int32]int{}, map[int32]bool{}
		for _, id := range leaders {
			led[id]++
		}
		if counts := slices.Collect(maps.Values(led)); len(counts) != 3 || slices.Min(counts) < 75 {
			t.Errorf("partitions are spread as %v", led)
		}
		for i := range 20 {
			find := &kmsg.FindCoordinatorRequest{CoordinatorKey: fmt.Sprint("g", i)}
			found := kafkatest.Ask[*kmsg.FindCoordinatorResponse](clients[0], find)
			equal(t, "coordinator", kafkatest.Ask[*kmsg.FindCoordinatorResponse](clients[2], find), found)
			coordinators[found.NodeID] = true
		}
		equal(t, "coordinators in use", len(coordinators), 3)
		_, theirs := layout(clients[1], topic)
		equal(t, "another instance's leaders", theirs, leaders)
		equal(t, "groups", listGroups(clients...), groups)

		clients[1].ID = "host_override=tunnel:1"
		brokers, _ = layout(clients[1], topic)
		equal(t, "brokers through a tunnel", brokers, []string{"2=tunnel:1"})
		equal(t, "groups through it", listGroups(clients[1]), groups)
	})
}

func TestInstancesPreferTheLeadersRack(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		c.Intercept(kmsg.Metadata, func(call *kafkatest.Call) kmsg.Response {
			resp := call.Execute().(*kmsg.MetadataResponse)
			for i, b := range resp.Brokers {
				resp.Brokers[i].Rack = new([]string{"east", "west", "north"}[b.NodeID-kafkatest.FirstBrokerID])
			}
			return resp
		})
		topic := c.CreateTopic("t", 90)
		_, clients := startInstances(c, "west", "east", "east")
		_, leaders := layout(clients[0], topic)
		used := []map[int32]bool{{}, {}, {}}
		for p, id := range leaders {
			used[p%3][id] = true
		}
		equal(t, "instances by broker", used, []map[int32]bool{{2: true, 3: true}, {1: true}, {1: true, 2: true, 3: true}})
	})
}

func TestSilentInstanceLeavesAndReturns(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		topic := c.CreateTopic("t", 30)
		groups := createGroups(c, topic)
		proxies, clients := startInstances(c, "", "", "")
		_, before := layout(clients[0], topic)
		// Silence one that has groups to list, so that others must take them over.
		gone := slices.IndexFunc(clients, func(client *kafkatest.Client) bool { return len(listGroups(client)) > 0 })
		others := slices.Delete(slices.Clone(clients), gone, gone+1)
		c.Net.At(proxies[gone].Address).Freeze()

		began := time.Now()
		brokers, after := layout(others[0], topic)
		for ; len(brokers) == 3 && time.Since(began) < 10*time.Second; brokers, after = layout(others[0], topic) {
			time.Sleep(100 * time.Millisecond)
		}
		equal(t, "brokers", len(brokers), 2)
		equal(t, "groups at that moment", listGroups(others...), groups)
		for p := range before {
			if moved := before[p] != after[p]; moved != (before[p] == int32(gone+1)) {
				t.Errorf("partition %d went from %d to %d", p, before[p], after[p])
			}
		}

		c.Net.At(proxies[gone].Address).Restore()
		time.Sleep(4 * time.Second)
		_, after = layout(others[0], topic)
		equal(t, "leaders once it is back", after, before)
		equal(t, "groups once it is back", listGroups(clients...), groups)
	})
}
