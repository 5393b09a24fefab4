package pulsar_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"culvert/test/harness"
)

// puppet is a client in a process of its own, which a test can stop and kill.
// Its arguments are a service URL, a topic and a part:
//
//	named, exclusive, standby  the producer "p", which sends a message for each line of input
//	consumer                   the Shared consumer "c", which acknowledges nothing
//
// It prints "> ready", and then "> sent" or "> received" for each message.
type puppet struct {
	*harness.Process
	input io.Writer
}

// puppets prepare one in each language.
var puppets = map[string]func(t *testing.T, args ...string) *exec.Cmd{
	"go": func(_ *testing.T, args ...string) *exec.Cmd {
		return exec.Command(os.Args[0], append([]string{"puppet"}, args...)...)
	},
	"python": func(t *testing.T, args ...string) *exec.Cmd { return python(t, "puppet.py", args...) },
	"java":   func(t *testing.T, args ...string) *exec.Cmd { return java(t, "Puppet", args...) },
}

func startPuppet(t *testing.T, language string, args ...string) *puppet {
	t.Helper()
	cmd := puppets[language](t, args...)
	binding.Lock()
	defer binding.Unlock()
	input, err := cmd.StdinPipe()
	harness.Check(t, err)
	return &puppet{harness.Start(t, cmd), input}
}

func (p *puppet) count(event string) int { return strings.Count(p.Output(), "> "+event) }

func (p *puppet) await(t *testing.T, event string, times int) {
	t.Helper()
	p.Await(t, fmt.Sprint(times, " times ", event), func() error {
		if p.count(event) < times {
			return fmt.Errorf("only %d", p.count(event))
		}
		return nil
	})
}

func (p *puppet) send(t *testing.T) {
	t.Helper()
	before := p.count("sent")
	_, err := fmt.Fprintln(p.input)
	harness.Check(t, err)
	p.await(t, "sent", before+1)
}

// TestMain lets the test binary be the Go puppet. That one floods its topic
// if it is given a further argument.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "puppet" {
		m.Run()
		return
	}
	err := playPuppet(os.Args[2], os.Args[3], os.Args[4], len(os.Args) > 5)
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func playPuppet(url, topic, part string, floods bool) error {
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: url})
	if err != nil {
		return err
	}
	if part == "consumer" {
		consumer, err := client.Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: "s", Type: pulsar.Shared, Name: "c"})
		if err != nil {
			return err
		}
		fmt.Println("> ready")
		for range consumer.Chan() {
			fmt.Println("> received")
		}
		return nil
	}

	modes := map[string]pulsar.ProducerAccessMode{"exclusive": pulsar.ProducerAccessModeExclusive, "standby": pulsar.ProducerAccessModeWaitForExclusive}
	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: topic, Name: "p", ProducerAccessMode: modes[part], DisableBatching: true, SendTimeout: -1})
	if err != nil {
		return err
	}
	fmt.Println("> ready")
	for floods {
		producer.SendAsync(context.Background(), &pulsar.ProducerMessage{Payload: make([]byte, 20<<10)},
			func(pulsar.MessageID, *pulsar.ProducerMessage, error) { fmt.Println("> sent") })
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		_, err := producer.Send(context.Background(), &pulsar.ProducerMessage{Payload: []byte{0}})
		if err != nil {
			return err
		}
		fmt.Println("> sent")
	}
	return nil
}
