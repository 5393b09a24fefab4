package interop

import (
	"slices"
	"testing"

	"culvert/test/clients"
	"culvert/test/harness"
)

type connect func(t testing.TB, bootstrap string) clients.Client

var pykafka = clients.Python("pykafka_driver.py")

// library is a column of the matrix.
type library struct {
	name    string
	connect connect
	// brokers is how many ids it is shown by default.
	brokers int
	// lacks names the scenarios that the library cannot run, even without Culvert.
	lacks []string
}

var javaOnly = []string{"Streams", "Connect", "share group"}

func lacking(scenarios ...string) []string { return append(scenarios, javaOnly...) }

var libraries = []library{
	{"Java", clients.Java, 3, nil},
	{"kcat", clients.Kcat, 1, lacking("transactions", "KIP-848 group", "seek", "pause", "admin")},
	{"confluent-kafka", clients.Python("confluent_driver.py"), 3, lacking()},
	{"librdkafka 2.8", clients.OldLibrdkafka, 1, lacking("KIP-848 group")},
	{"franz-go", clients.FranzGo, 3, lacking()},
	{"sarama", clients.Sarama, 3, lacking("KIP-848 group")},
	{"kafka-go", clients.KafkaGo, 1, lacking("idempotence", "transactions", "read_committed", "KIP-848 group", "pause")},
	{"kafka-python", clients.Python("kafka_python_driver.py"), 1, lacking("KIP-848 group")},
	{"aiokafka", clients.Python("aiokafka_driver.py"), 1, lacking("KIP-848 group")},
	{"KafkaJS", clients.KafkaJS, 1, lacking("snappy", "lz4", "zstd", "KIP-848 group")},
	{"pykafka", pykafka, 1, lacking("zstd", "idempotence", "transactions", "read_committed", "KIP-848 group", "pause", "admin")},
}

// connectWith points a library of the matrix at an address.
func connectWith(t *testing.T, name, bootstrap string) clients.Client {
	t.Helper()
	return libraries[slices.IndexFunc(libraries, func(l library) bool { return l.name == name })].connect(t, bootstrap)
}

// trial is one library in front of one cluster.
type trial struct {
	cluster
	addr   string
	client clients.Client
	// brokers is how many ids the client should see.
	brokers int
}

// scenario is a row of the matrix.
type scenario struct {
	name string
	run  func(trial, *testing.T)
	// since4 marks what Kafka 3 lacks.
	since4 bool
}

var scenarios = []scenario{
	{name: "metadata", run: trial.metadata},
	{name: "acks=0", run: acks(0)},
	{name: "acks=1", run: acks(1)},
	{name: "acks=all", run: acks(-1)},
	{name: "gzip", run: codec("gzip")},
	{name: "snappy", run: codec("snappy")},
	{name: "lz4", run: codec("lz4")},
	{name: "zstd", run: codec("zstd")},
	{name: "idempotence", run: trial.idempotence},
	{name: "transactions", run: trial.transactions},
	{name: "read_committed", run: trial.readCommitted},
	{name: "classic group", run: rebalance("classic")},
	{name: "KIP-848 group", run: rebalance("consumer"), since4: true},
	{name: "seek", run: trial.seek},
	{name: "pause", run: trial.pause},
	{name: "10 MiB record", run: trial.largeRecord},
	{name: "admin", run: trial.admin},
	{name: "Streams", run: trial.streams},
	{name: "Connect", run: trial.connectWorker},
	{name: "share group", run: sharing("explicit"), since4: true},
}

// libraries returns those that run against this cluster. pykafka speaks only
// versions that Kafka 4 has dropped, and with -short Kafka 3 is there for it alone.
func (c cluster) libraries() []library {
	return slices.DeleteFunc(slices.Clone(libraries), func(l library) bool {
		if c.Version == harness.Kafka4 {
			return l.name == "pykafka"
		}
		return testing.Short() && l.name != "pykafka"
	})
}

// scenarios returns those that this cluster can run.
func (c cluster) scenarios() []scenario {
	return slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return s.since4 && c.Version != harness.Kafka4 })
}

// matrix runs every scenario with every library. A full run writes its table to the docs.
func (c cluster) matrix(t *testing.T) {
	table := [][]string{{"Kafka " + c.Version}}
	rows := c.scenarios()
	for _, s := range rows {
		table = append(table, append([]string{s.name}, make([]string, len(c.libraries()))...))
	}
	var columns []harness.Subtest
	for column, l := range c.libraries() {
		table[0] = append(table[0], l.name)
		columns = append(columns, harness.Subtest{Name: l.name, Run: func(t *testing.T) {
			addr := c.front(t)
			tr := trial{c, addr, l.connect(t, addr), l.brokers}
			for row, s := range rows {
				table[1+row][1+column] = tr.cell(t, l, s)
			}
		}})
	}
	harness.Together(t, columns...)

	t.Log("\n" + harness.Table(table))
	if !testing.Short() && !*direct && !t.Failed() && !slices.Contains(slices.Concat(table...), "") {
		harness.Publish(t, "clients.md", "Kafka "+c.Version, harness.Table(table))
	}
}

// cell runs a scenario and returns the outcome, which is empty when -run left it out.
func (tr trial) cell(t *testing.T, l library, s scenario) (outcome string) {
	if slices.Contains(l.lacks, s.name) {
		return "–"
	}
	passed := t.Run(s.name, func(t *testing.T) {
		tr.Guard(t)
		s.run(tr, t)
		outcome = "✓"
	})
	if !passed {
		return "**fails**"
	}
	return outcome
}
