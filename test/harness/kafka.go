package harness

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// The releases of Apache Kafka that Culvert is tested against.
const (
	Kafka4 = "4.4.0"
	Kafka3 = "3.9.2"
)

// BrokerIDs are the brokers of every cluster. Node 0 is its controller.
var BrokerIDs = []int32{1, 2, 3}

// Newcomer is the id of the broker that Join adds, and far from the others.
const Newcomer int32 = 1_000_000_007

// A broker's ports, counted from the cluster's first port plus the broker's id, or 4 for Newcomer.
const (
	clientPorts   = 0
	loginPorts    = 5
	internalPorts = 10
	trapPorts     = 20
)

// KafkaOptions describes a cluster. The zero value is plaintext Kafka 4.
type KafkaOptions struct {
	// Version is Kafka4 when empty.
	Version string
	// Protocol is that of the listener named CLIENT, and PLAINTEXT when empty.
	Protocol string
	// Properties are KEY=VALUE lines for every node, in which @ID@ is its id.
	Properties []string
	// JVM holds flags that follow, and so override, the quick-start ones.
	JVM string
	// Unguarded brokers advertise their real addresses, and no trap is set.
	Unguarded bool
	// Password adds to each broker a listener, at Login, that admits the user
	// alice with this password over SASL PLAIN.
	Password string
	// Imitates is a cluster whose CLIENT addresses this one advertises as its own.
	Imitates *Kafka
}

// Kafka is a real cluster of three brokers and a controller.
//
// Its CLIENT listeners advertise addresses at which no broker is found, only a
// trap, and Culvert reaches the brokers through --dial-map. A client that
// learns a broker's address and dials around Culvert therefore fails the test.
type Kafka struct {
	KafkaOptions
	// Dir holds N.log, N.pid and N.properties for each node.
	Dir  string
	port int
	trap *Trap
}

// StartKafka starts a cluster that ends with the test. Tests share one by
// being subtests of the one that started it.
//
// KAFKA_PORT fixes the first of its 25 ports. With KAFKA_KEEP=DIR as well, the
// cluster in DIR is used, or started there, and left running for the next run.
func StartKafka(t testing.TB, options KafkaOptions) *Kafka {
	t.Helper()
	options.Version = cmp.Or(options.Version, Kafka4)
	k := &Kafka{KafkaOptions: options, Dir: os.Getenv("KAFKA_KEEP")}
	if k.port, _ = strconv.Atoi(os.Getenv("KAFKA_PORT")); k.port == 0 {
		k.port = FreePorts(t, trapPorts+5)
	}
	if k.Dir == "" {
		k.Dir = t.TempDir()
		k.stopAfter(t)
	}
	if !k.Unguarded {
		k.trap = NewTrap(t, append(k.addrs(trapPorts), k.addr(trapPorts, Newcomer))...)
	}
	if _, err := os.Stat(k.pidFile(0)); err != nil {
		KafkaJars(t, k.Version)
		Run(t, k.script(append([]string{"up", k.Dir}, k.properties(BrokerIDs...)...)...))
	}
	return k
}

// properties returns the script's arguments that configure some brokers.
func (k *Kafka) properties(ids ...int32) []string {
	var lines []string
	for _, id := range ids {
		others := "INTERNAL://" + k.Internal(id)
		if k.Password != "" {
			others += ",SASL_PLAINTEXT://" + k.Login(id)
		}
		lines = append(lines, fmt.Sprintf("%d:listeners=CLIENT://%s,%s", id, k.Bound(id), others),
			fmt.Sprintf("%d:advertised.listeners=CLIENT://%s,%s", id, k.Advertised(id), others))
	}
	if k.Password != "" {
		lines = append(lines, "sasl.enabled.mechanisms=PLAIN", fmt.Sprintf(
			"listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=%q;", k.Password))
	}
	return append(lines, k.Properties...)
}

// stopAfter stops the nodes when a pipe closes, which it also does when the
// test binary dies without running its cleanups.
func (k *Kafka) stopAfter(t testing.TB) {
	t.Helper()
	watchdog := exec.Command("sh", "-c", `trap '' INT; read -r _; exec "$0" down "$1"`, kafkaScript(), k.Dir)
	pipe, err := watchdog.StdinPipe()
	Check(t, err)
	Check(t, watchdog.Start())
	t.Cleanup(func() {
		_ = pipe.Close()
		if err := watchdog.Wait(); err != nil {
			t.Errorf("stop Kafka: %v", err)
		}
	})
}

func kafkaScript() string { return Path("test", "brokers", "kafka", "kafka") }

// KafkaJars fetches a release if needed and returns the class path of its
// broker, clients, Connect and tools.
func KafkaJars(t testing.TB, version string) string {
	t.Helper()
	return filepath.Join(strings.TrimSpace(install(t, exec.Command(kafkaScript(), "fetch", version))), "*")
}

func (k *Kafka) script(args ...string) *exec.Cmd {
	cmd := exec.Command(kafkaScript(), args...)
	cmd.Env = append(os.Environ(), "KAFKA_VERSION="+k.Version, "KAFKA_PORT="+strconv.Itoa(k.port),
		"KAFKA_PROTOCOL="+k.Protocol, "KAFKA_JVM="+k.JVM)
	return cmd
}

func (k *Kafka) addr(ports int, id int32) string { return Loopback(k.port + ports + int(min(id, 4))) }

func (k *Kafka) addrs(ports int) []string {
	var addrs []string
	for _, id := range BrokerIDs {
		addrs = append(addrs, k.addr(ports, id))
	}
	return addrs
}

// Bound is where a broker's CLIENT listener really listens.
func (k *Kafka) Bound(id int32) string { return k.addr(clientPorts, id) }

// Advertised is the address that a broker gives for its CLIENT listener.
func (k *Kafka) Advertised(id int32) string {
	switch {
	case k.Imitates != nil:
		return k.Imitates.Advertised(id)
	case k.Unguarded:
		return k.Bound(id)
	}
	return k.addr(trapPorts, id)
}

// Login is the listener that Password adds, which advertises itself truthfully.
func (k *Kafka) Login(id int32) string { return k.addr(loginPorts, id) }

// Internal is a broker's plaintext listener, which advertises itself truthfully.
func (k *Kafka) Internal(id int32) string { return k.addr(internalPorts, id) }

// Direct is the bootstrap list for set-up and for runs without Culvert.
func (k *Kafka) Direct() string { return strings.Join(k.addrs(internalPorts), ",") }

// Seeds is the bootstrap list of the CLIENT listeners.
func (k *Kafka) Seeds() string { return strings.Join(k.addrs(clientPorts), ",") }

// Flags returns the --brokers and --dial-map flags that lead to this cluster,
// and calls Guard.
func (k *Kafka) Flags(t testing.TB) []string {
	t.Helper()
	return k.FlagsVia(t, k.Bound)
}

// FlagsVia is Flags with each broker reached at via(id), such as a Relay to Bound(id).
func (k *Kafka) FlagsVia(t testing.TB, via func(id int32) string) []string {
	t.Helper()
	k.Guard(t)
	var seeds, flags []string
	for _, id := range BrokerIDs {
		seeds = append(seeds, k.Advertised(id))
		if to := via(id); to != k.Advertised(id) {
			flags = append(flags, "--dial-map", k.Advertised(id)+"="+to)
		}
	}
	return append(flags, "--brokers", strings.Join(seeds, ","))
}

// Guard fails t if anything dials a broker's advertised address before t ends.
func (k *Kafka) Guard(t testing.TB) {
	if k.trap != nil {
		k.trap.Guard(t)
	}
}

// Culvert starts `culvert kafka` in front of the cluster, with flags added.
func (k *Kafka) Culvert(t testing.TB, flags ...string) *Culvert {
	t.Helper()
	return StartCulvert(t, slices.Concat([]string{"kafka"}, k.Flags(t), flags)...)
}

// ToolCommand prepares one of Kafka's command-line tools, such as "topics".
func (k *Kafka) ToolCommand(name string, args ...string) *exec.Cmd {
	return k.script(append([]string{"tool", name}, args...)...)
}

// ToolClass is the main class of one of Kafka's command-line tools.
func (k *Kafka) ToolClass(t testing.TB, name string) string {
	t.Helper()
	return strings.TrimSpace(Run(t, k.script("class", name)))
}

// Tool runs one of Kafka's command-line tools and returns its standard output.
func (k *Kafka) Tool(t testing.TB, name string, args ...string) string {
	t.Helper()
	return Run(t, k.ToolCommand(name, args...))
}

func (k *Kafka) pidFile(id int32) string { return filepath.Join(k.Dir, fmt.Sprintf("%d.pid", id)) }

// Pid is the process id of a node.
func (k *Kafka) Pid(t testing.TB, id int32) int {
	t.Helper()
	text, err := os.ReadFile(k.pidFile(id))
	Check(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	Check(t, err)
	return pid
}

// Freeze stops a broker with SIGSTOP: its port still accepts, and it says
// nothing. It continues when thaw is called or the test ends.
func (k *Kafka) Freeze(t testing.TB, id int32) (thaw func()) {
	t.Helper()
	node, err := os.FindProcess(k.Pid(t, id))
	Check(t, err)
	Check(t, node.Signal(syscall.SIGSTOP))
	thaw = func() { _ = node.Signal(syscall.SIGCONT) }
	t.Cleanup(thaw)
	return thaw
}

// Stop shuts a broker down in good order and waits until it is gone.
func (k *Kafka) Stop(t testing.TB, id int32) {
	t.Helper()
	Run(t, k.script("stop", k.Dir, "TERM", fmt.Sprint(id)))
}

// Kill ends a broker with SIGKILL and waits until it is gone.
func (k *Kafka) Kill(t testing.TB, id int32) {
	t.Helper()
	Run(t, k.script("stop", k.Dir, "KILL", fmt.Sprint(id)))
}

// Join adds the broker Newcomer. Flags has no --dial-map entry for it.
func (k *Kafka) Join(t testing.TB) {
	t.Helper()
	Run(t, k.script(append([]string{"join", k.Dir, fmt.Sprint(Newcomer)}, k.properties(Newcomer)...)...))
}

// Start brings a stopped or killed broker back, with its data.
func (k *Kafka) Start(t testing.TB, id int32) {
	t.Helper()
	Run(t, k.script("start", k.Dir, fmt.Sprint(id)))
}
