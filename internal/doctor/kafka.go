package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/wire"
)

// Kafka examines the seeds and every broker in their metadata. A nil login
// means that there are no credentials.
func Kafka(ctx context.Context, options Options, login *auth.Credential) Report {
	k := &kafkaSurvey{survey: survey{Options: options}, login: login, answers: make(map[string]*kmsg.MetadataResponse)}
	k.converse = k.examine
	k.run(ctx)

	report := Report{Protocol: "kafka", steps: []string{stepDNS, stepTCP, stepTLS, stepVersions, stepLogin, stepMetadata}}
	if first := slices.IndexFunc(k.Seeds, func(seed string) bool { return k.answers[seed] != nil }); first >= 0 {
		k.describe(&report, k.Seeds[first])
	}
	k.noteACLs(&report)
	return report.conclude(&k.survey)
}

type kafkaSurvey struct {
	survey
	login *auth.Credential

	answered sync.Mutex
	answers  map[string]*kmsg.MetadataResponse // The key is the broker's address.

	askForACLs sync.Once
	acls       *kmsg.DescribeACLsResponse
}

func (k *kafkaSurvey) examine(ctx context.Context, e *examination) {
	conn := wire.NewConn(e.conn, e.Address, clientName)
	defer conn.Close()
	e.step(ctx, stepVersions, func(ctx context.Context) (string, error) { return versions(ctx, conn) })
	e.step(ctx, stepLogin, func(ctx context.Context) (string, error) { return k.logIn(ctx, conn) })
	e.step(ctx, stepMetadata, func(step context.Context) (string, error) {
		request := kmsg.NewPtrMetadataRequest()
		if !e.Seed {
			request.Topics = []kmsg.MetadataRequestTopic{} // None: the seeds list them all.
		}
		response, err := conn.Ask(step, request)
		if err != nil {
			return "", err
		}
		metadata := response.(*kmsg.MetadataResponse)
		for _, broker := range metadata.Brokers {
			k.visit(ctx, addressOf(broker))
		}
		k.answered.Lock()
		defer k.answered.Unlock()
		k.answers[e.Address] = metadata
		return "", nil
	})
	if !e.ended() {
		k.readACLs(ctx, conn)
	}
}

func addressOf(broker kmsg.MetadataResponseBroker) string {
	return net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
}

func versions(ctx context.Context, conn *wire.Conn) (string, error) {
	if err := conn.Handshake(ctx, wire.Software{}); err != nil {
		return "", err
	}
	var ranges []string
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.Fetch, kmsg.Metadata} {
		oldest, newest, ok := wire.Range(conn.Versions, key.Int16())
		if !ok {
			return "", &diagnosis{
				"offers no " + key.Name() + ", so it is a controller and not a broker",
				"Use a port from a broker's advertised.listeners.",
			}
		}
		ranges = append(ranges, fmt.Sprintf("%s v%d-%d", key.Name(), oldest, newest))
	}
	return strings.Join(ranges, ", "), nil
}

func (k *kafkaSurvey) logIn(ctx context.Context, conn *wire.Conn) (string, error) {
	if k.login != nil {
		return "", presentLogin(ctx, conn, k.login)
	}
	if k.Listener != nil {
		return k.logInAsClient(ctx, conn)
	}
	// A broker that wants a login hangs up on Metadata without a word.
	_, err := conn.Brokers(ctx)
	if err == nil {
		return "none needed", nil
	}
	mechanisms := wire.Mechanisms(ctx, k.Dialer.Dial, conn.Address, wire.Identity{ClientID: clientName})
	if len(mechanisms) > 0 {
		return "", &diagnosis{
			"wants a SASL login, by " + strings.Join(mechanisms, " or "),
			"Give the credentials with --client-config, or with --sasl-mechanism and its settings. " +
				clientsOwnLogin(mechanisms),
		}
	}
	return "", err
}

// clientsOwnLogin says what a listener needs for clients that log in themselves.
func clientsOwnLogin(offered []string) string {
	if _, help := (auth.Options{}).Obstacle(offered, true); help != "" {
		return "For clients that bring their own login, " + help + "."
	}
	return "Culvert itself needs none where clients bring their own login."
}

func presentLogin(ctx context.Context, conn *wire.Conn, login *auth.Credential) error {
	_, err := login.Login(ctx, conn)
	switch {
	case auth.IsRefusal(err):
		return &diagnosis{"refuses the login: " + err.Error(), "Check --sasl-mechanism, --sasl-username and --sasl-password, or the file in --client-config."}
	case errors.Is(err, auth.ErrNoToken):
		return &diagnosis{"cannot be shown a login: " + err.Error(), "Check --sasl-token-url, the client's id in --sasl-username and its secret in --sasl-password."}
	case errors.Is(err, kerr.IllegalSaslState):
		return &diagnosis{"expects no login on this port", "Remove --sasl-mechanism and its settings, or use the port of a SASL listener."}
	}
	return err
}

// describe fills the report with the cluster as one seed sees it.
func (k *kafkaSurvey) describe(report *Report, seed string) {
	metadata := k.answers[seed]
	report.ClusterID = deref(metadata.ClusterID)
	leads, holds := placement(metadata)

	slices.SortFunc(metadata.Brokers, func(a, b kmsg.MetadataResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) })
	var ids []int32
	for _, listed := range metadata.Brokers {
		ids = append(ids, listed.NodeID)
		delete(holds, listed.NodeID)
		if e := k.examOf(addressOf(listed)); e != nil {
			broker := e.Broker
			broker.ID, broker.Rack, broker.Leads, broker.Advertised = strconv.Itoa(int(listed.NodeID)), deref(listed.Rack), leads[listed.NodeID], true
			report.Brokers = append(report.Brokers, broker)
		}
	}

	if k.Listener != nil {
		k.Listener.examineAddresses(report, ids)
	}

	problem := func(format string, args ...any) {
		report.Problems = append(report.Problems, fmt.Sprintf(format, args...))
	}
	for _, id := range slices.Sorted(maps.Keys(holds)) {
		problem("Broker %d holds replicas, but the cluster no longer lists it: it is down or fenced. Its replicas are %s.", id, holds[id])
	}
	if leaderless := leads[-1]; leaderless != nil {
		problem("No broker leads %s. These partitions cannot be read or written until a replica returns.", leaderless)
	}
	for _, address := range slices.Sorted(maps.Keys(k.answers)) {
		if other := deref(k.answers[address].ClusterID); other != report.ClusterID {
			problem("%s belongs to cluster %s, but %s to cluster %s. Check --brokers, --dial-map and the brokers' advertised.listeners.",
				address, other, seed, report.ClusterID)
		}
	}
}

// placement lists, by broker id, the partitions that it leads and that it has a replica of.
func placement(metadata *kmsg.MetadataResponse) (leads, holds map[int32]Partitions) {
	leads, holds = map[int32]Partitions{}, map[int32]Partitions{}
	add := func(to map[int32]Partitions, broker int32, topic string, partition int32) {
		if to[broker] == nil {
			to[broker] = Partitions{}
		}
		to[broker][topic] = append(to[broker][topic], partition)
	}
	for _, topic := range metadata.Topics {
		slices.SortFunc(topic.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
		for _, partition := range topic.Partitions {
			add(leads, partition.Leader, deref(topic.Topic), partition.Partition)
			for _, replica := range partition.Replicas {
				add(holds, replica, deref(topic.Topic), partition.Partition)
			}
		}
	}
	return leads, holds
}

func deref(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
