package demo

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"culvert/internal/observe"
)

const (
	// frozenBroker is the one that stops answering.
	frozenBroker = 1
	// idleFor is how long connections rest before and after the brokers close them.
	idleFor = 100 * time.Millisecond
	// tourTimeout is far beyond what the tour needs.
	tourTimeout = 2 * time.Minute
)

// tour tells the story, one scene for each fault.
type tour struct {
	out       io.Writer
	address   string
	page      string // the status page's URL
	frozenFor time.Duration
	brokers   *cluster
	observer  *observe.Listener
	client    *producer
	// told is the faults that earlier scenes have reported.
	told [observe.FaultKinds]uint64
}

func (t *tour) tell(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, tourTimeout)
	defer cancel()
	fmt.Fprintf(t.out, "Culvert is at %s, in front of %d embedded Kafka brokers.\n", t.address, len(t.brokers.ports))
	fmt.Fprintf(t.out, "Its status page is at %s\n", t.page)
	fmt.Fprintln(t.out, "The client below keeps one connection, and reports every error that it gets.")
	t.client, err = newProducer(ctx, t.address)
	if err != nil {
		return fmt.Errorf("connecting to Culvert: %w", err)
	}
	defer t.client.conn.Close()

	for i, scene := range []struct {
		title string
		play  func(context.Context) error
	}{
		{"One request reaches every broker", t.spread},
		{"The brokers close their idle connections", t.closeIdle},
		{"Every partition gets a new leader", t.moveLeaders},
		{fmt.Sprintf("Broker %d freezes", frozenBroker), t.freeze},
		{fmt.Sprintf("Broker %d wakes up", frozenBroker), t.thaw},
		{"A consumer reads it all back", t.audit},
	} {
		fmt.Fprintf(t.out, "\n%d. %s\n", i+1, scene.title)
		if err := scene.play(ctx); err != nil {
			return fmt.Errorf("demo step %d: %w", i+1, err)
		}
	}
	return nil
}

func (t *tour) tellAndServe(ctx context.Context, advertised string) error {
	err := t.tell(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(t.out, "\nYour turn. Culvert keeps serving, with a trickle of traffic, until Ctrl-C.")
	t.invite(advertised)
	return trickle(ctx, t.address, t.brokers)
}

func (t *tour) openRig(advertised string, options Options) {
	fmt.Fprintln(t.out, "Culvert serves brokers 0, 1 and 2, which live in memory, until Ctrl-C.")
	if options.Rehearse {
		fmt.Fprintln(t.out, "REHEARSAL: it injects faults on purpose.")
	}
	for _, r := range options.Rules {
		t.say("Rule", "%s", r.Text)
	}
	t.invite(advertised)
}

func (t *tour) invite(address string) {
	fmt.Fprintf(t.out, `   Status    %s
   List      kcat -b %[2]s -L
   Write     echo hello | kcat -b %[2]s -P -t %[3]s
   Read      kcat -b %[2]s -C -t %[3]s -e
`, t.page, address, tourTopic)
}

func (t *tour) say(who, format string, args ...any) {
	fmt.Fprintf(t.out, "   %-9s %s\n", who, fmt.Sprintf(format, args...))
}

func (t *tour) spread(ctx context.Context) error {
	known, err := listBrokers(ctx, t.address)
	if err != nil {
		return err
	}
	t.say("Metadata", "lists the real brokers: %s", strings.Join(known, ", "))
	if err := t.write(ctx); err != nil {
		return err
	}
	for id, port := range t.brokers.ports {
		served, records := t.brokers.served(id)
		t.say(fmt.Sprint("Broker ", id), "at %s got %s, for partitions %s", port.Addr(), count(records, "record"), list(served))
	}
	return nil
}

func (t *tour) closeIdle(ctx context.Context) error {
	time.Sleep(idleFor)
	closed := 0
	for _, port := range t.brokers.ports {
		closed += port.hangUp()
	}
	t.say("Brokers", "closed %s", count(closed, "connection"))
	time.Sleep(idleFor)
	return t.write(ctx)
}

func (t *tour) moveLeaders(ctx context.Context) error {
	before := t.leaders()
	if err := t.brokers.placeLeaders(tourTopic, 1); err != nil {
		return err
	}
	t.say("Brokers", "changed the leaders from %s to %s", list(before), list(t.leaders()))
	return t.write(ctx)
}

func (t *tour) leaders() (leaders []int32) {
	for partition := range int32(partitions) {
		leaders = append(leaders, t.brokers.LeaderFor(tourTopic, partition))
	}
	return leaders
}

func (t *tour) freeze(ctx context.Context) error {
	t.brokers.ports[frozenBroker].freeze(true)
	t.say(fmt.Sprint("Broker ", frozenBroker), "accepts connections and says nothing")
	if err := t.write(ctx); err != nil {
		return err
	}
	t.say("Client", "tries again on the same connection")
	if err := t.write(ctx); err != nil {
		return err
	}
	t.say("You", "have %s to see it at %s", brief(t.frozenFor), t.page)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(t.frozenFor):
		return nil
	}
}

func (t *tour) thaw(ctx context.Context) error {
	t.brokers.ports[frozenBroker].freeze(false)
	start := time.Now()
	back := func(b observe.Broker) bool { return b.ID == strconv.Itoa(frozenBroker) && b.Up }
	for !slices.ContainsFunc(t.observer.State().Brokers, back) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	t.say("Culvert", "found it again after %s", brief(time.Since(start)))
	return t.write(ctx)
}

func (t *tour) audit(ctx context.Context) error {
	records, err := readBack(ctx, t.address, t.brokers, t.client.acknowledged)
	if err == nil {
		t.say("Consumer", "read %s: every acknowledged one, once and in order", count(records, "record"))
	}
	return err
}

// write sends one request for all partitions, and tells what Culvert did about
// it and what the client saw.
func (t *tour) write(ctx context.Context) error {
	result, err := t.client.write(ctx)
	if err != nil {
		return err
	}
	if deeds := t.deeds(); len(deeds) > 0 {
		t.say("Culvert", "%s", strings.Join(deeds, ", "))
	}
	var errs []string
	for _, name := range slices.Sorted(maps.Keys(result.failed)) {
		errs = append(errs, fmt.Sprintf("%s for partitions %s", name, list(slices.Sorted(slices.Values(result.failed[name])))))
	}
	if len(errs) == 0 {
		errs = []string{"no error"}
	}
	t.say("Client", "wrote %d of %d partitions in %s: %s", result.written, partitions, brief(result.took), strings.Join(errs, "; "))
	return nil
}

// deeds puts into words the faults that Culvert has handled since it was last called.
func (t *tour) deeds() (deeds []string) {
	counts := t.observer.FaultCounts()
	for _, deed := range []struct {
		kind         observe.FaultKind
		format, noun string
	}{
		{observe.IdleClose, "absorbed %s", "idle close"},
		{observe.ConnectionLost, "lost %s", "connection"},
		{observe.LeaderMoved, "followed %s", "leader move"},
		{observe.Resent, "sent %s again", "request"},
		{observe.BrokerDown, "marked %s as down", "broker"},
	} {
		if n := counts[deed.kind] - t.told[deed.kind]; n > 0 {
			deeds = append(deeds, fmt.Sprintf(deed.format, count(int(n), deed.noun)))
		}
	}
	t.told = counts
	return deeds
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func list(numbers []int32) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ",")
}

func brief(d time.Duration) string {
	if d >= 100*time.Millisecond {
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}
