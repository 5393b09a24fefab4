package admin

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/memory"
	"culvert/internal/observe"
)

const (
	notLeader = 6
	denied    = 29
)

// wantStatus compares the problems, the past ones and the rows, a line each.
func wantStatus(t *testing.T, s *Server, want ...string) {
	t.Helper()
	l := s.status("").Listeners[0]
	var got []string
	for _, p := range l.Problems {
		got = append(got, fmt.Sprint("now: ", p.What, " ", p.Topics, p.Whom))
	}
	for _, p := range l.Past {
		got = append(got, fmt.Sprint("past: ", p.What, " ", p.Topics, p.Whom))
	}
	affected := 0
	for _, c := range l.Clients {
		got = append(got, fmt.Sprint(c.name(), " ", c.Health, " ", c.AffectedTopics))
		if c.Affected {
			affected++
		}
	}
	if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want || affected != l.AffectedClients {
		t.Errorf("%d affected in\n%s\nwant\n%s", l.AffectedClients, got, want)
	}
}

func (p *proxy) user(id string, topics ...string) *observe.Client {
	c := p.client(id)
	for _, topic := range topics {
		c.Topic(topic)
	}
	return c
}

func TestABrokerHarmsThoseWhoNeedItForAsLongAsTheyDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProxy("main")
		s := serverOf(p)
		writer := p.user("writer", "a", "b", "c", "d", "e", "f")
		p.user("starving", "f")
		p.user("calm", "a").Fault(observe.Fault{Kind: observe.Resent, Broker: "2"})
		wantStatus(t, s, "calm fine []", "starving fine []", "writer fine []")

		p.state.Brokers[1] = observe.Broker{ID: "2", Leads: 1, Topics: []string{"f", "unused"}, Since: time.Now()}
		writer.Fault(observe.Fault{Kind: observe.Surfaced, Broker: "2", Topic: "f"})
		writer.Request(observe.Request{API: "Produce", Code: notLeader, Topic: "f"})
		down := []string{
			"now: Broker 2 is not answering, and leads 1 partition [f unused] [starving writer]",
			"starving affected [f]", "writer affected [f]", "calm fine []",
		}
		wantStatus(t, s, down...)
		time.Sleep(5 * time.Minute)
		writer.Request(observe.Request{API: "Produce", Code: notLeader, Topic: "f"})
		writer.Request(observe.Request{API: "Produce", Code: notLeader})
		wantStatus(t, s, down...)
		if row := s.status("").Listeners[0].Clients[1]; row.Topics[0] != "f" {
			t.Errorf("the affected topic is not first in %v", row.Topics)
		}

		p.state.Brokers[1].Leads, p.state.Brokers[1].Topics = 0, nil
		time.Sleep(present)
		wantStatus(t, s,
			"now: Broker 2 is not answering [] []",
			"past: NOT_LEADER_OR_FOLLOWER from the brokers [f] [writer]", "past: Failed requests [f] [writer]",
			"writer recovered []", "calm fine []", "starving fine []")

		time.Sleep(observe.Remembered)
		p.state.Ready, p.state.Brokers[0].Up = false, false
		wantStatus(t, s, "now: No broker answers [] [calm starving writer]", "calm affected []", "starving affected []", "writer affected []")
	})
}

func TestADenialIsNotBlamedOnADownBrokerAndOutlivesItsClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProxy("main")
		p.state.Brokers[1].Up, p.state.Leaderless = false, []string{"secret"}
		s, c := serverOf(p), p.client("job")
		c.Request(observe.Request{API: "Metadata", Code: denied, Topic: "secret"})
		c.Close()
		const down = "now: Broker 2 is not answering, and leads 4 partitions [secret] []"
		wantStatus(t, s, down, "now: TOPIC_AUTHORIZATION_FAILED from the brokers [secret] [job]", "job errors [secret]")
		time.Sleep(present)
		wantStatus(t, s, down, "past: TOPIC_AUTHORIZATION_FAILED from the brokers [secret] [job]", "job left []")
		expect(t, s, "/status.json?client=secret", 200, `"matching_clients":1,`)
		time.Sleep(observe.Remembered)
		wantStatus(t, s, down)
	})
}

func TestASlowBrokerNamesItsClientsAndALongPollIsNotSlow(t *testing.T) {
	p := newProxy("main")
	p.state.Brokers[1].Topics = []string{"orders"}
	s, writer := serverOf(p), p.client("writer")
	p.user("reader", "orders")
	p.client("poller").Part(observe.Request{API: "Fetch", Broker: 1, Duration: 4 * time.Second})
	for range 10 {
		writer.Part(observe.Request{API: "Produce", Broker: 2, Duration: 1050 * time.Millisecond})
	}
	s.listeners()[0].sample()
	wantStatus(t, s, "now: Broker 2 is slow [orders] [reader writer]", "reader slowed [orders]", "writer slowed []", "poller fine []")
	expect(t, s, "/status.json", 200, "its median request takes 1.05 s")
}

func TestRefusedLoginsKeepTheirHostsAndCauses(t *testing.T) {
	p := newProxy("main")
	for i, cause := range []string{"expired", "expired", "no token", "expired"} {
		c := p.Connect(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, byte(2 + i%3)}), uint16(50000+i)))
		c.Fault(observe.Fault{Kind: observe.LoginRefused, Detail: cause})
		c.Close()
	}
	l := serverOf(p).status("").Listeners[0]
	got := fmt.Sprint(len(l.Events), " events")
	for _, problem := range l.Problems {
		got += fmt.Sprint(", ", problem.Why, problem.Whom)
	}
	if want := "3 events, expired[127.0.0.2 127.0.0.3], no token[127.0.0.4]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestPulsarClientsAreFollowedFromBrokerToBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &proxy{Listener: observe.NewListener(observe.Info{Protocol: observe.Pulsar}, nil)}
		p.state = observe.State{Ready: true, Brokers: []observe.Broker{{ID: "a:1", Up: true}, {ID: "b:1", Up: true}}}
		p.SetState(func() observe.State { return p.state })
		s := serverOf(p)
		connect := func(broker string, names ...string) *observe.Client {
			c := p.client("")
			c.SetBroker(broker)
			for i, name := range names {
				c.SetRole(observe.Handle{ID: uint64(i)}, observe.Role{Name: name, Topic: "of-" + name})
			}
			return c
		}
		data := connect("a:1", "one", "two")
		p.user("", "of-one", "of-two") // its lookups
		wantStatus(t, s, "one, two fine []")

		data.Error(observe.Request{API: "SEND", Code: 2, Topic: "of-two", Role: "two"})
		wantStatus(t, s, "now: 2 from the brokers [of-two] [two]", "one, two errors [of-two]")
		time.Sleep(observe.Remembered + time.Second)

		p.state.Brokers[0].Up = false
		harmed := []string{"now: Broker a:1 is not answering [of-one of-two] [one two]", "one, two affected [of-one of-two]"}
		wantStatus(t, s, harmed...)
		data.Close()
		time.Sleep(time.Minute)
		wantStatus(t, s, harmed...)

		connect("b:1", "one")
		wantStatus(t, s,
			"now: Broker a:1 is not answering [of-two] [two]", "past: Failed requests [] [one]", "two affected [of-two]", "one recovered []")
		connect("b:1", "two")
		wantStatus(t, s, "now: Broker a:1 is not answering [] []", "past: Failed requests [] [one two]", "one recovered []", "two recovered []")
	})
}

func TestProblemAdmitsThatItsListIsCut(t *testing.T) {
	p := newProxy("main")
	for i := range maxNamed + 1 {
		p.client(fmt.Sprint(i)).Fault(observe.Fault{Kind: observe.Surfaced})
	}
	l := serverOf(p).status("no such client").Listeners[0]
	if got := l.Problems[0]; len(got.Whom) != maxNamed || !got.More || l.AffectedClients != maxNamed+1 {
		t.Errorf("%d affected, and %d named", l.AffectedClients, len(got.Whom))
	}
}

func TestAWholeLongIDFindsItsClientAlone(t *testing.T) {
	p := newProxy("main")
	long := strings.Repeat("é", 1000)
	p.user(long+"a", "first")
	p.user(long+"b", "second")
	if found := serverOf(p).status(long + "b").Listeners[0].Clients; len(found) != 1 || found[0].Topics[0] != "second" {
		t.Errorf("found %+v", found)
	}
}

func TestThoseWhoHoldMemoryAndThoseWhoWaitAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, budgets := newProxy("main"), memory.NewBudgets(16<<20)
		s := serverOf(p)
		take := func(id string, bytes int) *memory.Hold {
			account, hold := budgets.NewAccount(), new(memory.Hold)
			p.client(id).SetAccount(account)
			go func() { _ = account.Requests.Reserve(t.Context(), hold, bytes) }()
			synctest.Wait()
			return hold
		}
		take("light", 100)
		hog := take("hog", 20<<20)
		take("late", 10<<20)
		wantStatus(t, s, "now: Clients wait for memory [] [late]", "late slowed []", "hog fine []", "light fine []")
		if got := fmt.Sprint(s.status("").Listeners[0].Memory); got != "{20971620 [{hog 20971520} {light 100}] [late]}" {
			t.Error(got)
		}
		expect(t, s, "/metrics", 200,
			`culvert_memory_client_bytes{client_id="light",listener="main",principal=""} 100`,
			`culvert_memory_client_waiting{client_id="late",listener="main",principal=""} 1`)
		hog.Release()
		synctest.Wait()
		wantStatus(t, s, "hog fine []", "late fine []", "light fine []")
	})
}

func TestThePageAndTheMetricsNameTheSameHolders(t *testing.T) {
	p, budgets := newProxy("main"), memory.NewBudgets(16<<20)
	take := func(c *observe.Client, bytes int) {
		account := budgets.NewAccount()
		c.SetAccount(account)
		if err := account.Requests.Reserve(t.Context(), new(memory.Hold), bytes); err != nil {
			t.Fatal(err)
		}
	}
	for i := range 2 * maxHolders {
		take(p.client(fmt.Sprint("light-", i)), 1)
	}
	take(p.client("raw\xff"), 100)
	take(p.client("raw\xfe"), 100)
	producer := p.client("")
	producer.SetRole(observe.Handle{}, observe.Role{Name: "producer", Topic: "orders"})
	take(producer, 150)

	s := serverOf(p)
	holders := s.status("").Listeners[0].Memory.Holders
	if got := fmt.Sprint(holders); got != "[{raw\uFFFD 200} {producer 150} {light-0 1} {light-1 1} {light-2 1}]" {
		t.Error(got)
	}
	var series []string
	for _, h := range holders {
		series = append(series, fmt.Sprintf(`culvert_memory_client_bytes{client_id="%s",listener="main",principal=""} %d`, h.Name, h.Bytes))
	}
	if n := strings.Count(expect(t, s, "/metrics", 200, series...), "culvert_memory_client_bytes{"); n != maxHolders {
		t.Errorf("%d series", n)
	}
}

func TestALastingFaultIsPresentUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, silent := newProxy("main"), true
		s, c := serverOf(p), p.client("app")
		fault := observe.Fault{Kind: observe.Rehearsed, Topic: "orders"}
		c.LastingFault(fault, func() bool { return silent })
		c.Fault(fault)
		time.Sleep(2 * observe.Remembered)
		wantStatus(t, s, "now: Rehearsed faults [orders] [app]", "app affected [orders]")
		c.Close()
		time.Sleep(present)
		wantStatus(t, s, "past: Rehearsed faults [orders] [app]", "app left []")

		p.client("app").LastingFault(fault, func() bool { return silent })
		time.Sleep(time.Minute)
		silent = false
		wantStatus(t, s, "past: Rehearsed faults [orders] [app]", "app recovered []")
	})
}

func TestAProducerThatWasRefusedIsNotRecoveredUntilAWriteSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProxy("main")
		s, c := serverOf(p), p.client("hourly")
		c.Request(observe.Request{API: "Produce", Code: denied, Topic: "orders"})
		time.Sleep(present)
		c.Request(observe.Request{API: "Metadata"})
		const past = "past: TOPIC_AUTHORIZATION_FAILED from the brokers [orders] [hourly]"
		wantStatus(t, s, past, "hourly unproven []")
		c.Request(observe.Request{API: "Produce"})
		wantStatus(t, s, past, "hourly recovered []")
	})
}
