package target

import (
	"net/netip"
	"testing"
)

func TestParse(t *testing.T) {
	for input, want := range map[string]string{
		"Broker-1.Example.:06650": "broker-1.example:6650", "[::ffff:10.0.0.1]:1": "10.0.0.1:1", "[FD00:0::1]:1": "[fd00::1]:1",
		"broker": "", "broker:0": "", "broker:65536": "", ":6650": "", "pulsar://broker:6650": "", "a@b:1": "", "a/b:1": "",
		"a..b:1": "", "a b:1": "", "[fe80::1%eth0]:1": "",
	} {
		got, err := Parse(input)
		if (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q gave %v, %v; want %q", input, got, err, want)
		}
	}
}

// Nothing here is dialled or resolved: the cases say what a name resolves to.
func TestRules(t *testing.T) {
	for _, c := range []struct {
		rule, address, resolved string
		allowed                 bool
	}{
		{"*.pulsar.internal:6650", "b1.pulsar.internal:6650", "10.0.0.1", true},
		{"*.pulsar.internal:6650", "b1.pulsar.internal:6650", "", true}, // resolved by a SOCKS proxy
		{"*.pulsar.internal:6650", "b1.pulsar.internal:22", "10.0.0.1", false},
		{"*.pulsar.internal:6650", "a.b.pulsar.internal:6650", "10.0.0.1", false},
		{"*.pulsar.internal:6650", "b1.pulsar.internal.example:6650", "10.0.0.1", false},
		{"*.pulsar.internal:6650", "b1.pulsar.internal:6650", "169.254.1.1", false},
		{"broker-*:6650-6651", "broker-7:6651", "10.0.0.1", true},
		{"10.0.0.0/24:6650", "10.0.0.9:6650", "10.0.0.9", true},
		{"10.0.0.0/24:6650", "10.0.1.9:6650", "10.0.1.9", false},
		{"10.0.0.0/24:6650", "any:6650", "10.0.0.9", true},
		{"10.0.0.0/24:6650", "any:6650", "127.0.0.1", false},
		{"10.0.0.0/24:6650", "any:6650", "", false},
		{"[fd00::/64]:6650", "[fd00::7]:6650", "fd00::7", true},
		{"0.0.0.0/0:6650", "0.0.0.0:6650", "0.0.0.0", false},
		{"0.0.0.0/0:6650", "224.0.0.1:6650", "224.0.0.1", false},
	} {
		rule, err := ParseRule(c.rule)
		if err != nil {
			t.Fatal(err)
		}
		address, err := Parse(c.address)
		if err != nil {
			t.Fatal(err)
		}
		approve, err := Rules{rule}.Check(address)
		if err == nil {
			ip, _ := netip.ParseAddr(c.resolved)
			err = approve(netip.AddrPortFrom(ip, address.Port))
		}
		if (err == nil) != c.allowed {
			t.Errorf("%+v: got %v", c, err)
		}
	}
	for _, rule := range []string{"10.0.*.*:6650", "", "broker", "10.0.0.0/24", ":6650", "b:2-1", "10.0.0.0/99:1", "b[a-z]:1"} {
		if _, err := ParseRule(rule); err == nil {
			t.Errorf("%q passed for a rule", rule)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"broker-1:6650", "[::1]:6650", "127.0.0.1:1", "10.0.0.0/8:1-2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		_, _ = ParseRule(s)
		address, err := Parse(s)
		if err != nil {
			return
		}
		if again, err := Parse(address.Alias().String()); err != nil || again != address {
			t.Fatalf("the alias of %v stands for %v, %v", address, again, err)
		}
	})
}
