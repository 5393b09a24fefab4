package doctor

import (
	"crypto/tls"
	"io"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/certtest"
	"culvert/internal/kafka/auth"
	"culvert/internal/transport"
)

func startKafka(t *testing.T, options ...kfake.Opt) (cluster *kfake.Cluster, addresses []string) {
	t.Helper()
	cluster, err := kfake.NewCluster(options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	return cluster, cluster.ListenAddrs()
}

// advertise makes the cluster list brokers 0, 1, ... at addresses, and a topic
// "orders" whose partitions have one replica each, on the given leaders.
func advertise(cluster *kfake.Cluster, addresses []string, leaders ...int32) {
	cluster.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.MetadataResponse)
		for id, address := range addresses {
			host, portText, _ := net.SplitHostPort(address)
			port, _ := strconv.Atoi(portText)
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: int32(id), Host: host, Port: int32(port)})
		}
		topic := kmsg.MetadataResponseTopic{Topic: new("orders")}
		for i, leader := range leaders {
			partition := kmsg.MetadataResponseTopicPartition{Partition: int32(i), Leader: leader, Replicas: []int32{leader}}
			if int(leader) >= len(addresses) {
				partition.Leader = -1
			}
			topic.Partitions = append(topic.Partitions, partition)
		}
		if request.(*kmsg.MetadataRequest).Topics == nil {
			response.Topics = append(response.Topics, topic)
		}
		return response, nil, true
	})
}

func examineKafka(t *testing.T, dialer transport.Dialer, seeds ...string) Report {
	return Kafka(t.Context(), Options{Seeds: seeds, Dialer: dialer, Timeout: patient}, nil)
}

func TestOneSeedFindsEveryBroker(t *testing.T) {
	_, addresses := startKafka(t)
	report := examineKafka(t, transport.Dialer{}, addresses[0])
	expect(t, report, Healthy, "Broker 2 at "+addresses[2], "Produce v", "3 of 3 brokers")
	if report.ClusterID != "kfake" || len(report.Brokers) != 3 {
		t.Errorf("report = %#v", report)
	}
}

func TestACLsThatNameAHostAreNoted(t *testing.T) {
	acl := func(principal, host string) kmsg.DescribeACLsResponseResourceACL {
		return kmsg.DescribeACLsResponseResourceACL{Principal: principal, Host: host, Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeDeny}
	}
	on := func(acls ...kmsg.DescribeACLsResponseResourceACL) kmsg.DescribeACLsResponse {
		return kmsg.DescribeACLsResponse{Resources: []kmsg.DescribeACLsResponseResource{{ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "orders", ACLs: acls}}}
	}
	for want, answer := range map[string]kmsg.DescribeACLsResponse{
		"name a host: DENY User:bob from 10.0.0.7 to READ TOPIC orders. ": on(acl("User:alice", "*"), acl("User:bob", "10.0.0.7")),
		"may not read the ACLs": {ErrorCode: kerr.ClusterAuthorizationFailed.Code},
		"":                      on(acl("User:alice", "*")),
	} {
		cluster, addresses := startKafka(t)
		cluster.ControlKey(kmsg.DescribeACLs.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			answer.Version = request.GetVersion()
			return &answer, nil, true
		})
		report := examineKafka(t, transport.Dialer{}, addresses[0])
		expect(t, report, Healthy, want)
		if want == "" && len(report.Notes) > 0 {
			t.Errorf("noted %q", report.Notes)
		}
	}
}

func TestSilentBrokerIsNamedWithWhatItLeads(t *testing.T) {
	t.Parallel()
	cluster, addresses := startKafka(t)
	addresses[1] = silent(t)
	advertise(cluster, addresses, 0, 1, 2, 0, 1, 2)
	report := Kafka(t.Context(), Options{Seeds: []string{addresses[1], addresses[0]}, Timeout: brief}, nil)
	expect(t, report, Degraded, "Broker 1 at "+addresses[1]+" is silent: it accepts a connection", "It leads orders [1 4].", "2 of 3 brokers")
}

func TestBrokersAreExaminedTogether(t *testing.T) {
	// None hangs up until all have been dialled.
	var dialled sync.WaitGroup
	dialled.Add(3)
	meet := func(net.Conn) { dialled.Done(); dialled.Wait() }
	cluster, addresses := startKafka(t)
	advertise(cluster, []string{addresses[0], serve(t, meet), serve(t, meet)})
	report := examineKafka(t, transport.Dialer{}, serve(t, meet), addresses[0])
	expect(t, report, Degraded, "1 of 3 brokers")
	for _, broker := range report.Brokers[1:] {
		if broker.Problem != "hangs up at the versions step" {
			t.Errorf("%s %s", broker.Address, broker.Problem)
		}
	}
}

func TestAdvertisedNameThatDoesNotResolve(t *testing.T) {
	const name = "no..such:9092" // Not even a valid name, so no query leaves the machine.
	cluster, addresses := startKafka(t)
	advertise(cluster, []string{name}, 0)
	expect(t, examineKafka(t, transport.Dialer{}, addresses[0]), Unusable, "does not resolve here", "add --dial-map "+name+"=HOST:PORT")
	expect(t, examineKafka(t, transport.Dialer{Map: map[string]string{name: addresses[0]}}, addresses[0]), Healthy, name+" via "+addresses[0])
}

func TestBrokerThatLeftTheMetadata(t *testing.T) {
	cluster, addresses := startKafka(t)
	advertise(cluster, addresses[:2], 0, 1, 2)
	expect(t, examineKafka(t, transport.Dialer{}, addresses[0]), Degraded, "Broker 2 holds replicas, but", "No broker leads orders [2].")
}

func TestSeedsOfTwoClusters(t *testing.T) {
	_, ours := startKafka(t, kfake.ClusterID("ours"))
	_, theirs := startKafka(t, kfake.ClusterID("theirs"))
	expect(t, examineKafka(t, transport.Dialer{}, ours[0], theirs[0]), Degraded, theirs[0]+" belongs to cluster theirs")
}

func TestWrongPorts(t *testing.T) {
	answer := func(text string) string {
		return serve(t, func(conn net.Conn) {
			_, _ = io.WriteString(conn, text)
			_, _ = io.Copy(io.Discard, conn)
		})
	}
	cluster, controller := startKafka(t)
	cluster.ControlKey(kmsg.ApiVersions.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		return request.ResponseKind(), nil, true
	})
	closed := listen(t)
	cases := map[string]string{
		answer("HTTP/1.1 400 Bad Request\r\n\r\n"): "speaks HTTP",
		answer("\x15\x03\x03\x00\x02\x02\x50"):     "Add --broker-tls",
		controller[0]:                              "it is a controller",
		closed.Addr().String():                     "takes no connection",
	}
	closed.Close()
	for address, text := range cases {
		expect(t, examineKafka(t, transport.Dialer{}, address), Unusable, text, "no seed named")
	}
}

func TestTLS(t *testing.T) {
	authority := certtest.NewCA(t)
	_, addresses := startKafka(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{*authority.Issue(t, "broker", "127.0.0.1").Pair()}}))
	trusting := func(authority *certtest.Certificate, name string) transport.Dialer {
		keys, err := transport.NewKeyring(func() (transport.Keys, error) { return transport.Keys{Authorities: authority.Pool()}, nil }, nil)
		if err != nil {
			t.Fatal(err)
		}
		return transport.Dialer{TLS: &transport.BrokerTLS{Keys: keys, ServerName: name}}
	}
	expect(t, examineKafka(t, trusting(authority, ""), addresses[0]), Healthy, "is valid only until")
	expect(t, examineKafka(t, trusting(authority, "other"), addresses[0]), Unusable, "--broker-tls-server-name")
	expect(t, examineKafka(t, trusting(certtest.NewCA(t), ""), addresses[0]), Unusable, "--broker-tls-ca")
	expect(t, examineKafka(t, transport.Dialer{}, addresses[0]), Unusable, "add --broker-tls")
}

func TestLogin(t *testing.T) {
	cluster, addresses := startKafka(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "alice", "secret"))
	expect(t, examineKafka(t, transport.Dialer{}, addresses[0]), Unusable, "wants a SASL login, by PLAIN or SCRAM-SHA-256", "--client-config")

	logIn := func(password string) Report {
		return Kafka(t.Context(), Options{Seeds: addresses[:1], Timeout: patient}, auth.Password(auth.Plain, "alice", password))
	}
	expect(t, logIn("secret"), Healthy, "3 of 3")
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		response.ErrorCode, response.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Invalid username or password")
		return response, nil, true
	})
	expect(t, logIn("wrong"), Unusable, "refuses the login", "Invalid username or password")
}

func TestAListenerMustPassOnOneOfTheBrokersMechanisms(t *testing.T) {
	cluster, addresses := startKafka(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "alice", "secret"))
	cluster.ControlKey(kmsg.SASLHandshake.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
		response.ErrorCode, response.SupportedMechanisms = kerr.UnsupportedSaslMechanism.Code, []string{auth.Scram512}
		return response, nil, true
	})
	options := Options{Seeds: addresses[:1], Timeout: patient, Listener: new(Listener)}
	expect(t, Kafka(t.Context(), options, nil), Unusable, "no login that this listener can pass on", "--port-per-broker", "--scram-users")
	options.Listener.PinsClients = true
	expect(t, Kafka(t.Context(), options, nil), Healthy, "as far as the login")
}

func TestADelayedRefusalIsNotSilence(t *testing.T) {
	t.Parallel()
	cluster, addresses := startKafka(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "alice", "secret"))
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		time.Sleep(brief + time.Second) // So does connection.failed.authentication.delay.ms.
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		response.ErrorCode = kerr.SaslAuthenticationFailed.Code
		return response, nil, true
	})
	report := Kafka(t.Context(), Options{Seeds: addresses[:1], Timeout: brief}, auth.Password(auth.Plain, "alice", "wrong"))
	expect(t, report, Unusable, "refuses the login")
}
