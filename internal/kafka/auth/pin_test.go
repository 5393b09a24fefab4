package auth_test

import (
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/filter"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/view"
	"culvert/internal/rule"
)

var brokerPorts = view.Ports{First: 9100, Last: 9109}

func portOf(b *kafkatest.Broker) uint16 { return brokerPorts.First + uint16(b.ID%10) }

// coldProxy starts Culvert with a port for each broker. It knows only its seeds.
func (s *secured) coldProxy(options kafka.Options) *kafkatest.Proxy {
	options.View.Ports = brokerPorts
	p := s.Proxy(options)
	synctest.Wait()
	return p
}

// portProxy is coldProxy after a first client, from whom it has learned the brokers.
func (s *secured) portProxy(options kafka.Options) *kafkatest.Proxy {
	p := s.coldProxy(options)
	first := p.ConnectAt(9092)
	s.login(first, as(auth.Scram256, "culvert"))
	first.Do(s.topic.Metadata())
	first.Close()
	synctest.Wait()
	s.ForgetCalls()
	return p
}

// at logs alice in at a broker's port.
func (s *secured) at(p *kafkatest.Proxy, b *kafkatest.Broker, mechanism string) *kafkatest.Client {
	s.t.Helper()
	c := p.ConnectAt(portOf(b))
	s.login(c, as(mechanism, "alice"))
	return c
}

// eachPinned runs a test for each kind of login that cannot be replayed.
func eachPinned(t *testing.T, test func(t *testing.T, s *secured, mechanism string)) {
	for _, mechanism := range []string{auth.Scram256, auth.Scram512, auth.GSSAPI, homeMade} {
		t.Run(mechanism, func(t *testing.T) { runSecured(t, func(t *testing.T, s *secured) { test(t, s, mechanism) }) })
	}
}

func (s *secured) wantCode(resp kmsg.Response, partition int32, want int16) {
	s.t.Helper()
	if got, ok := kafkatest.Codes(resp)[partition]; !ok || got != want {
		s.t.Errorf("%T, partition %d: got %v (answered: %v), want %v", resp, partition, kerr.ErrorForCode(got), ok, kerr.ErrorForCode(want))
	}
}

func TestPinnedClientHasOneConnectionToItsBroker(t *testing.T) {
	eachPinned(t, func(t *testing.T, s *secured, mechanism string) {
		p := s.portProxy(kafka.Options{})
		for i, b := range s.Brokers {
			c, own, other := s.at(p, b, mechanism), int32(i), int32(i+1)%3
			written := c.Do(s.topic.Write("v", own, other))
			s.wantCode(written, own, 0)
			s.wantCode(written, other, kerr.NotLeaderForPartition.Code)
			if got := (kafkatest.Offsets{}).Advance(c.Do(s.topic.Fetch(kafkatest.Offsets{own: 0}))); !slices.Equal(got[own], []string{"v"}) {
				t.Errorf("read %v at %v", got, b)
			}
			for _, shown := range kafkatest.Ask[*kmsg.MetadataResponse](c, s.topic.Metadata()).Brokers {
				if want := portOf(s.Broker(shown.NodeID)); shown.Host != p.IP || shown.Port != int32(want) {
					t.Errorf("broker %d is shown at %s:%d, want port %d", shown.NodeID, shown.Host, shown.Port, want)
				}
			}
			c.Do(&kmsg.ListGroupsRequest{Version: 4})
			calls := s.Calls(kmsg.SASLHandshake, kmsg.Produce, kmsg.Fetch, kmsg.ListGroups)
			if len(calls) != 4 || slices.ContainsFunc(calls, func(call *kafkatest.Call) bool { return call.Broker != b || call.Link != calls[0].Link }) {
				t.Errorf("%d requests, which did not all take one connection to %v", len(calls), b)
			}
			s.ForgetCalls()
		}
		s.wantServed(kmsg.Produce, map[string]int{"alice": 3})
	})
}

func TestPinnedClientIsRefusedByTheBroker(t *testing.T) {
	eachPinned(t, func(t *testing.T, s *secured, mechanism string) {
		c := s.portProxy(kafka.Options{}).ConnectAt(portOf(s.Brokers[0]))
		if _, err := tryLogin(c, 1, with(mechanism, "alice", "wrong")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("got %v", err)
		}
		s.wantShut(c)
		s.wantOnlyLogins()
	})
}

func TestHalfALoginPinsNobody(t *testing.T) {
	for name, goOn := range map[string]func(*secured, *kafkatest.Client){
		"a request":      func(s *secured, c *kafkatest.Client) { c.Send(s.topic.Write("v", 0)) },
		"a large one":    func(s *secured, c *kafkatest.Client) { _ = c.TrySend(s.topic.Write(strings.Repeat("x", 600<<10), 0)) },
		"nothing at all": func(*secured, *kafkatest.Client) {},
	} {
		t.Run(name, func(t *testing.T) {
			runSecured(t, func(t *testing.T, s *secured) {
				c := s.portProxy(kafka.Options{}).ConnectAt(portOf(s.Brokers[0]))
				c.Do(handshake(1, homeMade))
				c.Do(message([]byte("hello")))
				goOn(s, c)
				if !c.ClosedWithin(31 * time.Second) {
					t.Error("the client is still connected")
				}
				s.wantOnlyLogins()
			})
		})
	}
}

func TestPinnedClientMayBeginWithAPauseOrALargeWrite(t *testing.T) {
	eachPinned(t, func(_ *testing.T, s *secured, mechanism string) {
		p := s.portProxy(kafka.Options{})
		for _, pause := range []time.Duration{0, time.Minute} {
			c := s.at(p, s.Brokers[0], mechanism)
			time.Sleep(pause)
			s.wantCode(c.Do(s.topic.Write(strings.Repeat("x", 600<<10), 0)), 0, 0)
		}
	})
}

func TestPinnedLoginAfterHandshakeV0(t *testing.T) {
	eachPinned(t, func(t *testing.T, s *secured, mechanism string) {
		c := s.portProxy(kafka.Options{}).ConnectAt(portOf(s.Brokers[0]))
		var err error
		if mechanism == auth.GSSAPI { // Its last message gets no answer.
			c.Do(handshake(0, mechanism))
			_, _, err = sendBare(c, []byte("hello"))
			_, _ = c.Conn.Write(kbin.AppendBytes(nil, []byte("alice:"+password("alice"))))
		} else {
			_, err = tryLogin(c, 0, as(mechanism, "alice"))
		}
		if err != nil {
			t.Fatal(err)
		}
		s.wantCode(c.Do(s.topic.Write("v", 0)), 0, 0)
	})
}

func TestPinnedClientRenewsWithItsBroker(t *testing.T) {
	eachPinned(t, func(t *testing.T, s *secured, mechanism string) {
		s.change(func() { s.maxReauth = time.Minute })
		c := s.at(s.portProxy(kafka.Options{}), s.Brokers[0], mechanism)
		// Java renews only when it has something to send, which may be long after the end.
		for _, pause := range []time.Duration{50 * time.Second, 5 * time.Minute, 2 * time.Second} {
			time.Sleep(pause)
			if lifetime := s.login(c, as(mechanism, "alice")); lifetime != time.Minute {
				t.Errorf("the session lasts %v", lifetime)
			}
			s.wantCode(c.Do(s.topic.Write("v", 0)), 0, 0)
		}
		time.Sleep(2 * time.Second)
		if _, err := tryLogin(c, 1, as(mechanism, "bob")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("a change of principal got %v", err)
		}
		s.wantShut(c)
		s.wantServed(kmsg.Produce, map[string]int{"alice": 3})
	})
}

func TestNoPingInterruptsARenewal(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		s.change(func() { s.maxReauth = time.Hour })
		c := s.at(s.portProxy(kafka.Options{}), s.Brokers[0], auth.GSSAPI)
		c.Do(handshake(1, auth.GSSAPI))
		for _, next := range []string{"hello", "alice:" + password("alice")} {
			time.Sleep(time.Minute)
			if _, _, err := sendFramed(c, []byte(next)); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(30 * time.Minute)
		s.wantCode(c.Do(s.topic.Write("v", 0)), 0, 0)
	})
}

func TestPingsResumeAfterARenewalWithoutAnEnd(t *testing.T) {
	eachPinned(t, func(_ *testing.T, s *secured, mechanism string) {
		s.SetIdleLimit(10 * time.Minute)
		s.change(func() { s.maxReauth = time.Minute })
		c := s.at(s.portProxy(kafka.Options{}), s.Brokers[0], mechanism)
		time.Sleep(50 * time.Second)
		s.change(func() { s.maxReauth = 0 })
		s.login(c, as(mechanism, "alice"))
		s.wantCode(c.Do(s.topic.Write("v", 0)), 0, 0)
		time.Sleep(time.Hour)
		s.wantCode(c.Do(s.topic.Write("v", 0)), 0, 0)
	})
}

func TestPinnedLaneOutlastsIdlenessAndPauses(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		s.SetIdleLimit(30 * time.Second)
		b := s.Brokers[0]
		c := s.at(s.portProxy(kafka.Options{}), b, auth.Scram256)
		time.Sleep(time.Hour)
		s.SetIdleLimit(time.Hour)
		s.wantCode(c.Do(s.topic.Write("v", 0)), 0, 0)

		b.Endpoint().Freeze()
		time.Sleep(time.Minute)
		c.Send(s.topic.Write("v", 0))
		time.Sleep(20 * time.Second)
		b.Endpoint().Restore()
		s.wantCode(c.Receive(), 0, 0)
		if logins := len(s.Calls(kmsg.SASLAuthenticate)); logins != 2 {
			t.Errorf("%d login messages, want the two of the first login", logins)
		}
	})
}

func TestPinnedClientIsClosedWithItsLane(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p, b := s.portProxy(kafka.Options{}), s.Brokers[0]
		busy, idle := s.at(p, b, auth.Scram256), s.at(p, b, auth.Scram256)
		b.Intercept(kmsg.Produce, kafkatest.LoseAnswer)
		busy.Send(s.topic.ListOffsets(0), s.topic.Write("v", 0))
		s.wantCode(busy.Receive(), 0, 0)
		if !busy.ClosedWithin(time.Millisecond) || len(s.Calls(kmsg.Produce)) != 1 {
			t.Error("a lost answer must close the client, and nothing may be sent again")
		}
		b.Stop()
		if !idle.ClosedWithin(time.Millisecond) {
			t.Error("an idle client outlived its broker")
		}
		wantLogged(t, p, "good for one connection")

		// A client takes an error for wrong credentials, and gives up.
		if _, err := tryLogin(p.ConnectAt(portOf(b)), 1, as(auth.Scram256, "alice")); !errors.Is(err, io.EOF) {
			t.Errorf("a login at a dead broker got %v, want a close", err)
		}
	})
}

func TestPinnedClientsLastWritesAreDelivered(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.portProxy(kafka.Options{})
		s.SetLatency(50 * time.Millisecond)
		writer, poller := s.at(p, s.Brokers[0], auth.Scram256), s.at(p, s.Brokers[1], auth.Scram256)
		for range 20 {
			write := s.topic.Write("v", 0)
			write.Acks = 0
			writer.Send(write)
		}
		poll := s.topic.Fetch(kafkatest.Offsets{1: 0})
		poll.MaxWaitMillis = 60_000
		poller.Send(poll)
		writer.Close()
		poller.Close()
		time.Sleep(time.Second)
		s.wantServed(kmsg.Produce, map[string]int{"alice": 20})
		for _, call := range s.Calls(kmsg.Produce, kmsg.Fetch) {
			if call.Link.ClientOpen() {
				t.Fatalf("the lane to %v outlived its client", call.Broker)
			}
		}
	})
}

func TestPinnedFetchKeepsItsSessionHintsAndReplica(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		b, next := s.Brokers[0], s.Brokers[1]
		c := s.at(s.portProxy(kafka.Options{}), b, auth.Scram256)
		var brokersSession int32
		b.Intercept(kmsg.Fetch, kafkatest.Once(func(call *kafkatest.Call) kmsg.Response {
			resp := call.Execute().(*kmsg.FetchResponse)
			brokersSession, resp.Topics[0].Partitions[0].PreferredReadReplica = resp.SessionID, next.ID
			return resp
		}))
		opening := s.topic.Fetch(kafkatest.Offsets{0: 0})
		opening.SessionEpoch = 0
		resp := kafkatest.Ask[*kmsg.FetchResponse](c, opening)
		if got := resp.Topics[0].Partitions[0].PreferredReadReplica; resp.SessionID == 0 || resp.SessionID != brokersSession || got != next.ID {
			t.Errorf("session %d and replica %d, want %d and %d", resp.SessionID, got, brokersSession, next.ID)
		}

		s.topic.Move(0, next)
		resp = kafkatest.Ask[*kmsg.FetchResponse](c, kafkatest.V(16, s.topic.Fetch(kafkatest.Offsets{0: 0})))
		s.wantCode(resp, 0, kerr.NotLeaderForPartition.Code)
		if len(resp.Brokers) != 1 || resp.Brokers[0].NodeID != next.ID || resp.Brokers[0].Port != int32(portOf(next)) {
			t.Errorf("the new leader is named as %+v", resp.Brokers)
		}
	})
}

func TestPinnedClientPassesTheFilters(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		c := s.at(s.portProxy(kafka.Options{Filters: filter.Options{ReadOnly: true}}), s.Brokers[0], auth.GSSAPI)
		s.wantCode(c.Do(s.topic.Write("v", 0)), 0, kerr.TopicAuthorizationFailed.Code)
		s.wantCode(c.Do(s.topic.ListOffsets(0)), 0, 0)
		s.wantServed(kmsg.Produce, map[string]int{})
	})
}

func TestRestartedProxyFindsABrokerThroughItsFirstClient(t *testing.T) {
	eachPinned(t, func(t *testing.T, s *secured, mechanism string) {
		p, b := s.coldProxy(kafka.Options{Seeds: s.Seeds()[:1]}), s.Brokers[2]
		c := p.ConnectAt(portOf(b))
		_, err := tryLogin(c, 1, as(mechanism, "alice"))
		if mechanism == homeMade && err == nil { // Culvert learns only now that the login is over.
			_, err = c.TryDo(s.topic.Write("v", 2))
		}
		if !errors.Is(err, io.EOF) {
			t.Errorf("a login at another broker got %v, want a close", err)
		}
		s.wantOnlyLogins()
		s.wantCode(s.at(p, b, mechanism).Do(s.topic.Write("v", 2)), 2, 0)

		// A seed that is the broker meant needs no second try.
		p = s.coldProxy(kafka.Options{Seeds: s.Seeds()[2:]})
		s.wantCode(s.at(p, b, mechanism).Do(s.topic.Write("v", 2)), 2, 0)
	})
}

func TestPortOfNoBroker(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.portProxy(kafka.Options{})
		if _, err := tryLogin(p.ConnectAt(brokerPorts.Last), 1, as(auth.Scram256, "alice")); !errors.Is(err, io.EOF) {
			t.Errorf("got %v, want a close", err)
		}
		wantLogged(t, p, "no broker has port 9109")
	})
}

func TestPinnedClientNeverReachesAStranger(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p, b := s.portProxy(kafka.Options{}), s.Brokers[0]
		b.Intercept(kmsg.Metadata, func(call *kafkatest.Call) kmsg.Response {
			resp := call.Execute()
			if metadata, ok := resp.(*kmsg.MetadataResponse); ok {
				metadata.ClusterID = new("theirs")
			}
			return resp
		})
		c := p.ConnectAt(portOf(b))
		s.login(c, as(homeMade, "alice"))
		s.wantShut(c)
		s.wantOnlyLogins()
		wantLogged(t, p, "another cluster")
	})
}

func TestReplayableLoginsKeepTheirLanesAtABrokersPort(t *testing.T) {
	eachWay(t, func(_ *testing.T, s *secured, w way) {
		p := s.portProxy(kafka.Options{Auth: w.options})
		c := s.at(p, s.Brokers[0], w.mechanism)
		s.write(c)
		s.Brokers[0].Renumber()
		synctest.Wait()
		s.write(c)
	})
}

func TestUserWhosePasswordIsNotHeldIsPinned(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		p := s.portProxy(kafka.Options{Auth: auth.Options{Password: holds(map[string]string{"alice": "old-secret"})}})
		written := s.at(p, s.Brokers[1], auth.Scram512).Do(s.topic.Write("v", 0, 1))
		s.wantCode(written, 0, kerr.NotLeaderForPartition.Code)
		s.wantCode(written, 1, 0)
	})
}

func TestSCRAMAtOneAddressForAClientThatNamesItsBroker(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{})
		greet := func(cluster *string, id int32) *kafkatest.Client {
			c := p.ConnectAt(9092)
			c.Do(&kmsg.ApiVersionsRequest{Version: 5, ClientSoftwareName: "kgo", ClientSoftwareVersion: "1.22.0", ClusterID: cluster, NodeID: id})
			s.login(c, as(auth.Scram256, "alice"))
			return c
		}
		bootstrap := greet(nil, -1)
		if got := kafkatest.Ask[*kmsg.MetadataResponse](bootstrap, s.topic.Metadata()).Brokers; len(got) != 3 {
			t.Fatalf("got the brokers %+v", got)
		}
		for i, b := range s.Brokers {
			s.wantCode(greet(new(kafkatest.ClusterID), b.ID).Do(s.topic.Write("v", int32(i))), int32(i), 0)
		}

		// One broker's part of a listing must not pass for another's.
		if got := kafkatest.Ask[*kmsg.ListGroupsResponse](bootstrap, &kmsg.ListGroupsRequest{Version: 4}); got.ErrorCode != kerr.InvalidRequest.Code {
			t.Errorf("a listing for an unnamed broker got %v", kerr.ErrorForCode(got.ErrorCode))
		}
		s.wantCode(bootstrap.Do(s.topic.ListOffsets(0)), 0, kerr.InvalidRequest.Code)
		wantLogged(t, p, "--port-per-broker")

		if _, err := tryLogin(p.ConnectJava(), 1, as(auth.Scram256, "alice")); !errors.Is(err, kerr.UnsupportedSaslMechanism) {
			t.Errorf("a client that names no broker got %v", err)
		}
	})
}

func TestPinnedClientReadsNothingThatARuleDenies(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		rules, secret := new(rule.Live), s.CreateTopic("secret", 1)
		p := s.portProxy(kafka.Options{Filters: filter.Options{Rules: rules}})
		c := s.at(p, s.Brokers[0], auth.Scram256)
		s.wantCode(c.Do(secret.Write("v", 0)), 0, 0)
		var session kafkatest.Session
		session.Answered(c.Do(session.Fetch(secret, secret.Start())))

		rules.Replace(s.Rules("topic=secret deny"))
		denied := kerr.TopicAuthorizationFailed.Code
		s.wantCode(c.Do(secret.Write("v", 0)), 0, denied)
		unnamed := session.Fetch(secret, secret.Start())
		if resp := kafkatest.Ask[*kmsg.FetchResponse](c, unnamed); len(unnamed.Topics) > 0 || resp.ErrorCode != kerr.FetchSessionIDNotFound.Code {
			t.Errorf("a session from before the rule got %+v", resp)
		}

		// Culvert has never heard this topic's name beside its id.
		both := kafkatest.V(16, secret.Fetch(secret.Start()))
		both.SessionEpoch, both.Topics = 0, append(both.Topics, s.topic.Fetch(kafkatest.Offsets{0: 0}).Topics...)
		resp := kafkatest.Ask[*kmsg.FetchResponse](c, both)
		codes := map[[16]byte]int16{}
		for _, topic := range resp.Topics {
			codes[topic.TopicID] = topic.Partitions[0].ErrorCode
		}
		if !maps.Equal(codes, map[[16]byte]int16{secret.ID: denied, s.topic.ID: 0}) || resp.SessionID != 0 {
			t.Errorf("got the codes %v and session %d", codes, resp.SessionID)
		}

		shared := &kmsg.ShareFetchRequest{Version: 1, GroupID: new("g"), MemberID: new("m"), Topics: []kmsg.ShareFetchRequestTopic{
			{TopicID: secret.ID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}},
		}}
		s.wantCode(c.Do(shared), 0, denied)
		s.wantServed(kmsg.ShareFetch, map[string]int{})
	})
}

func TestPinnedShareSessionMeetsANewRule(t *testing.T) {
	for _, denial := range []string{"topic=orders deny", "group=g deny", "api=ShareFetch deny"} {
		runSecured(t, func(t *testing.T, s *secured) {
			rules, next := new(rule.Live), s.Brokers[1]
			c := s.at(s.portProxy(kafka.Options{Filters: filter.Options{Rules: rules}}), s.Brokers[0], auth.Scram256)
			s.Intercept(kmsg.ShareFetch, func(call *kafkatest.Call) kmsg.Response {
				return &kmsg.ShareFetchResponse{
					Version: call.Request.GetVersion(), NodeEndpoints: []kmsg.ShareFetchResponseNodeEndpoint{{NodeID: next.ID, Host: "real", Port: 1}},
				}
			})
			poll := &kmsg.ShareFetchRequest{Version: 1, GroupID: new("g"), MemberID: new("m"), Topics: []kmsg.ShareFetchRequestTopic{
				{TopicID: s.topic.ID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}},
			}}
			if hint := kafkatest.Ask[*kmsg.ShareFetchResponse](c, poll).NodeEndpoints[0]; hint.Port != int32(portOf(next)) {
				t.Errorf("a leader is named as %+v", hint)
			}
			rules.Replace(s.Rules(denial))
			poll.ShareSessionEpoch, poll.Topics = 1, nil
			if code := kafkatest.Codes(c.Do(poll))[0]; code == 0 || len(s.Calls(kmsg.ShareFetch)) != 1 {
				t.Errorf("%s: a poll that names nothing got through", denial)
			}
		})
	}
}

func TestLoginForOneBrokerGetsToEachSeedOfARestartedProxy(t *testing.T) {
	for _, mechanism := range []string{auth.GSSAPI, homeMade} {
		t.Run(mechanism, func(t *testing.T) { testEachSeed(t, mechanism) })
	}
}

func testEachSeed(t *testing.T, mechanism string) {
	runSecured(t, func(t *testing.T, s *secured) {
		for _, b := range s.Brokers {
			remove := s.Intercept(kmsg.SASLAuthenticate, func(call *kafkatest.Call) kmsg.Response {
				if call.Broker != b {
					return &kmsg.SASLAuthenticateResponse{Version: call.Request.GetVersion(), ErrorCode: kerr.SaslAuthenticationFailed.Code}
				}
				return call.Execute()
			})
			p, err := s.coldProxy(kafka.Options{}), io.EOF
			for tries := 0; tries < len(s.Brokers) && errors.Is(err, io.EOF); tries++ {
				c := p.ConnectAt(9092)
				c.Do(&kmsg.ApiVersionsRequest{Version: 5, ClientSoftwareName: "kgo", ClientSoftwareVersion: "1.22.0", ClusterID: new(kafkatest.ClusterID), NodeID: b.ID})
				_, err = tryLogin(c, 1, as(mechanism, "alice"))
			}
			if err != nil {
				t.Errorf("a login for %v got %v", b, err)
			}
			remove()
		}
	})
}
