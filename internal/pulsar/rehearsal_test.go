package pulsar_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/config"
	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/rehearsal"
	"culvert/internal/pulsar/wire"
	"culvert/internal/rule"
)

// rehearsed gives a test a producer of the topic t under one rule. Its broker
// confirms each message, and stored says how many it has had.
func rehearsed(t *testing.T, phrase string, test func(p *proxy, client *pulsartest.Peer, stored func() int)) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "culvert.yaml")
	_ = os.WriteFile(file, fmt.Appendf(nil, "pulsar: {brokers: a, rehearse: true, rules: %q}", phrase), 0o600) // Load would fail too.
	settings, err := config.Load(file)
	if err != nil {
		t.Fatal(err)
	}
	confirms := pulsartest.Settings{Intercept: func(from *pulsartest.Peer, cmd wire.Command) bool {
		if cmd.Type == wire.Send {
			from.Send(wire.Command{Type: wire.SendReceipt, Body: cmd.Body})
		}
		return cmd.Type == wire.Send
	}}
	scripted(t, confirms, func(r *rig) {
		live := new(rule.Live)
		live.Replace(settings.Listeners[0].Common().Rules.Plain())
		p := r.proxy(pulsar.Options{Intercept: rehearsal.Interceptor(live, slog.New(slog.DiscardHandler))})
		client := p.connect(data("app", 0))
		p.granted(client.Call(producer("p", 0)))
		test(p, client, func() int {
			synctest.Wait()
			return len(r.PeersOf("app")[0].All(wire.Send))
		})
	})
}

func sendLarge(client *pulsartest.Peer) {
	client.SendRaw(pulsartest.FrameWith(wire.Command{Type: wire.Send, Body: wire.Message{}.WithUint(1, 1)}, make([]byte, 100_000)))
}

func TestRehearsedFaults(t *testing.T) {
	for phrase, want := range map[string]struct {
		stored, receipts int
		open             bool
	}{
		"topic=other close":             {2, 2, true},
		"api=send topic=t close":        {0, 0, false},
		"topic=t lose-answer":           {1, 0, false},
		"api=SEND topic=t silence":      {0, 0, true},
		"api=SEND silence for=5s":       {0, 0, false},
		"api=SEND delay=15s":            {1, 1, true},
		"api=SEND delay=10m":            {0, 0, true},
		"api=SEND close after=5s":       {1, 1, false},
		"api=SEND delay=1s times=1":     {2, 2, true},
		"api=SEND broker=*:1 delay=10m": {2, 2, true},
	} {
		rehearsed(t, phrase, func(p *proxy, client *pulsartest.Peer, stored func() int) {
			for range 2 {
				sendLarge(client)
				time.Sleep(10 * time.Second)
			}
			if receipts := len(client.All(wire.SendReceipt)); stored() != want.stored || receipts != want.receipts || client.Open() != want.open {
				p.Errorf("%s: %d stored, %d receipts, open %t; want %+v", phrase, stored(), receipts, client.Open(), want)
			}
			if harmed := want.receipts < 2; harmed && p.faults(observe.Rehearsed) == 0 || p.faults(observe.Surfaced)+p.faults(observe.BadInput) > 0 {
				p.Errorf("%s: the faults are %v", phrase, p.observer.FaultCounts())
			}
			p.takes(0, 10*time.Second, p.server.Close)
		})
	}
}

func TestTheAccessLogNamesWhatAClientOpensAndNotItsToken(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		var lines []string
		p.observer.SetAccessLog(func(a *observe.Access) {
			lines = append(lines, fmt.Sprintf("%s %s %s %v %v %s", a.API, a.ID, a.Software, a.Topics, a.Groups, a.Outcome))
			if strings.Contains(fmt.Sprint(*a), "s3cret") || a.API != "CONNECT" && !slices.Equal(a.Brokers, []string{broker0}) {
				t.Errorf("got %+v", *a)
			}
		})
		client := p.connect(withToken(data("app", 0), "s3cret"))
		p.granted(client.Call(producer("p", 0)))
		p.granted(client.Call(consumer(0)))
		synctest.Wait()
		const topic = "[persistent://public/default/t]"
		if want := []string{"CONNECT  app [] [] ok", "PRODUCER p app " + topic + " [] ok", "SUBSCRIBE c app " + topic + " [s] ok"}; !slices.Equal(lines, want) {
			t.Errorf("got %q, want %q", lines, want)
		}
	})
}
