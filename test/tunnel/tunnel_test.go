// Package tunnel_test reaches a cluster through OpenSSH, as docs/tunnel.md describes.
package tunnel_test

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/harness"
)

const partitions = 3

// byName makes a broker advertise a name, which someone has to resolve.
type byName struct{ net.Listener }

func (l byName) Addr() net.Addr { return l }
func (byName) Network() string  { return "tcp" }
func (l byName) String() string {
	return strings.Replace(l.Listener.Addr().String(), "127.0.0.1", "localhost", 1)
}

// startCluster returns three brokers that each lead one partition of "t".
func startCluster(t *testing.T) []string {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(partitions), kfake.SeedTopics(partitions, "t"),
		kfake.ListenFn(func(network, address string) (net.Listener, error) {
			listener, err := net.Listen(network, address)
			return byName{listener}, err
		}))
	harness.Check(t, err)
	t.Cleanup(cluster.Close)
	for p := range int32(partitions) {
		harness.Check(t, cluster.MoveTopicPartition("t", p, p))
	}
	return cluster.ListenAddrs()
}

// bastion is an sshd with throwaway keys that forwards to a few addresses only.
type bastion struct {
	*harness.Process
	dir, port string
}

func startBastion(t *testing.T, permitted ...string) *bastion {
	sshd, err := exec.LookPath("sshd")
	if err != nil {
		sshd = "/usr/sbin/sshd"
	}
	if os.Geteuid() == 0 {
		// Run as root, sshd insists on this directory, which its service would make.
		harness.Check(t, os.MkdirAll("/run/sshd", 0o755))
	}
	address := harness.FreeAddr(t)
	b := &bastion{dir: t.TempDir()}
	_, b.port, _ = net.SplitHostPort(address)
	for _, key := range []string{"host", "user"} {
		harness.Run(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", b.path(key)))
	}
	hostKey, err := os.ReadFile(b.path("host.pub"))
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(b.path("known_hosts"), append([]byte("* "), hostKey...), 0o600))

	b.Process = harness.Start(t, exec.Command(sshd, append([]string{"-D", "-e", "-f", os.DevNull}, options(
		"ListenAddress="+address, "HostKey="+b.path("host"), "AuthorizedKeysFile="+b.path("user.pub"),
		"AuthenticationMethods=publickey", "MaxSessions=0", "PermitOpen="+strings.Join(permitted, " "),
		"StrictModes=no", "PidFile=none", "LogLevel=DEBUG1")...)...))
	b.AwaitListening(t, address)
	return b
}

func (b *bastion) path(name string) string { return filepath.Join(b.dir, name) }

func options(settings ...string) (args []string) {
	for _, setting := range settings {
		args = append(args, "-o", setting)
	}
	return args
}

func (b *bastion) ssh(t *testing.T, flag, forward string) *harness.Process {
	ssh := harness.Start(t, exec.Command("ssh", append(options(
		"IdentityFile="+b.path("user"), "IdentitiesOnly=yes", "IdentityAgent=none", "BatchMode=yes",
		"UserKnownHostsFile="+b.path("known_hosts"), "ExitOnForwardFailure=yes"),
		"-v", "-F", "none", "-N", flag, forward, "-p", b.port, "127.0.0.1")...))
	ssh.AwaitOutput(t, "Entering interactive session")
	return ssh
}

// newClient may dial address and nothing else.
func newClient(t *testing.T, address string) *kgo.Client {
	dial := func(ctx context.Context, network, target string) (net.Conn, error) {
		if target != address {
			t.Errorf("the client dialled %s", target)
			return nil, net.ErrClosed
		}
		return new(net.Dialer).DialContext(ctx, network, target)
	}
	return harness.Client(t, address, kgo.Dialer(dial), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ConsumeTopics("t"))
}

// roundTrip sends a record through each broker and reads it back.
func roundTrip(t *testing.T, client *kgo.Client, value string) {
	t.Helper()
	ctx := harness.Context(t)
	missing := map[int32]bool{}
	for p := range int32(partitions) {
		harness.Check(t, client.ProduceSync(ctx, &kgo.Record{Topic: "t", Partition: p, Value: []byte(value)}).FirstErr())
		missing[p] = true
	}
	for len(missing) > 0 {
		fetches := client.PollFetches(ctx)
		harness.Check(t, fetches.Err())
		for _, record := range fetches.Records() {
			if string(record.Value) != value || !missing[record.Partition] {
				t.Fatalf("unexpected record %q in partition %d", record.Value, record.Partition)
			}
			delete(missing, record.Partition)
		}
	}
}

func TestDynamicForward(t *testing.T) {
	brokers := startCluster(t)
	bastion, socks := startBastion(t, brokers...), harness.FreeAddr(t)
	ssh := bastion.ssh(t, "-D", socks)
	culvert := harness.StartCulvert(t, "kafka", "--brokers", brokers[0], "--dial-proxy", "socks5://"+socks)
	client := newClient(t, culvert.Addr)
	roundTrip(t, client, "first")
	for _, broker := range brokers {
		// sshd was given the name, not what it resolves to here.
		bastion.AwaitOutput(t, "target "+strings.Replace(broker, ":", " port ", 1))
	}

	ssh.Kill()
	produced := make(chan error, 1)
	client.Produce(harness.Context(t), &kgo.Record{Topic: "t", Value: []byte("waiting")}, func(_ *kgo.Record, err error) { produced <- err })
	culvert.AwaitOutput(t, "is the tunnel up?")
	bastion.ssh(t, "-D", socks)
	harness.Check(t, <-produced)
	if records := client.PollFetches(harness.Context(t)).Records(); len(records) != 1 || string(records[0].Value) != "waiting" {
		t.Errorf("after the tunnel returned, read %v", records)
	}
	roundTrip(t, client, "second")
}

func TestLocalForward(t *testing.T) {
	brokers, laptop := startCluster(t), harness.FreeAddr(t)
	culvert := harness.StartCulvert(t, "kafka", "--brokers", brokers[0], "--advertise", laptop)
	startBastion(t, culvert.Addr).ssh(t, "-L", laptop+":"+culvert.Addr)
	roundTrip(t, newClient(t, laptop), "first")
}
