package view

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"culvert/internal/kafka/topology"
)

func TestNames(t *testing.T) {
	var names Names
	if err := names.UnmarshalText([]byte(" Broker-{id}.kafka.example.com ")); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]int32{
		"broker-0.kafka.example.com":          0,
		"BROKER-1001.kafka.example.com":       1001,
		"broker-2147483647.kafka.example.com": math.MaxInt32,
		"broker-2147483648.kafka.example.com": topology.NoBroker,
		"broker-01.kafka.example.com":         topology.NoBroker,
		"broker-1.kafka.example.org":          topology.NoBroker,
		"1":                                   topology.NoBroker,
		"":                                    topology.NoBroker,
	} {
		if got := names.ID(name); got != want {
			t.Errorf("%q is broker %d, want %d", name, got, want)
		}
	}
}

func TestBadPatternsAndRangesNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"kafka.example.com":        "{id} once",
		"{id}.{id}.example.com":    "{id} once",
		"b-{id}.example.com:9093":  "has a port",
		"tls://b-{id}.example.com": "scheme",
		"broker-{id}":              "with a domain",
		"10.0.0.{id}":              "no host name",
		"b {id}.example.com":       "no host name",
	} {
		if err := new(Names).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	for text, want := range map[string]string{"9100": "no range", "9110-9100": "no range", "0-9": "no range", "9100-70000": "no range", "9000-19000": "more than 1024"} {
		if err := new(Ports).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestEveryBrokerGetsAPortWhateverItsID(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		ports := Ports{9100, 9100 + uint16(random.IntN(30))}
		var ids []int32
		for range 1 + random.IntN(ports.count()) {
			ids = append(ids, random.Int32N(100)*[]int32{1, 100, 21_000_000}[random.IntN(3)])
		}
		slices.Sort(ids)
		ids = slices.Compact(ids)
		owners, displaced := ports.assign(ids)
		placed := slices.DeleteFunc(slices.Sorted(slices.Values(owners)), func(id int32) bool { return id == topology.NoBroker })
		if !slices.Equal(placed, ids) {
			t.Fatalf("%v in %v: the owners are %v", ids, ports, owners)
		}
		flaw := ports.Flaw(ids)
		if (flaw != "") != (len(displaced) > 0) {
			t.Fatalf("%v in %v: %v are displaced, and the flaw is %q", ids, ports, displaced, flaw)
		}
		if _, advice, found := strings.Cut(flaw, "; use "); found {
			if err := ports.UnmarshalText([]byte(advice)); err != nil || ports.Flaw(ids) != "" {
				t.Fatalf("%v: the advice in %q does not help", ids, flaw)
			}
		}
	}
}

func FuzzAddresses(f *testing.F) {
	f.Add("b{id}.example.com", int32(7))
	f.Add("65530-65535", int32(math.MaxInt32))
	f.Fuzz(func(t *testing.T, text string, id int32) {
		id &= math.MaxInt32
		var names Names
		if err := names.UnmarshalText([]byte(text)); err == nil && names.ID(names.Of(id)) != id {
			t.Errorf("%v does not find broker %d again", names, id)
		}
		var ports Ports
		if err := ports.UnmarshalText([]byte(text)); err == nil && ports != (Ports{}) && len(ports.All()) != ports.count() {
			t.Errorf("%v lists %d ports", ports, len(ports.All()))
		}
	})
}
