package keepalive

import (
	"math"
	"net/netip"
	"testing"
	"time"

	"culvert/internal/pulsar/wire"
)

func TestChoose(t *testing.T) {
	const s = time.Second
	policy := Policy{
		Roles:    map[string]time.Duration{"billing": 3 * s},
		Networks: map[netip.Prefix]time.Duration{netip.MustParsePrefix("10.0.0.0/8"): 4 * s, netip.MustParsePrefix("10.1.0.0/16"): 5 * s},
		Listener: 6 * s,
	}
	for _, c := range []struct {
		field                 uint64
		version, role, source string
		want                  time.Duration
	}{
		{9, "v-keepalive=2s", "billing", "10.1.0.1", 9 * s},
		{0, "v-keepalive=2s", "billing", "10.1.0.1", 2 * s},
		{0, "v-app keepalive=1m30s, eu", "", "10.1.0.1", 90 * s},
		{0, "v-keepalive=7", "", "10.1.0.1", 7 * s},
		{math.MaxUint64, "v-keepalive=0s", "billing", "10.1.0.1", 3 * s},
		{0, "v-keepalive=soon", "", "::ffff:10.1.0.1", 5 * s},
		{0, "v", "", "10.2.0.1", 4 * s},
		{0, "v", "", "192.0.2.1", 6 * s},
		{0, "v-keepalive=1ms", "", "192.0.2.1", DefaultShortest},
		{math.MaxInt32, "v", "", "192.0.2.1", DefaultLongest},
	} {
		connect := wire.NewConnect(c.version, "", "").Body.WithUint(wire.ConnectKeepAlive, c.field)
		if got, stated := policy.Choose(connect, c.role, netip.MustParseAddr(c.source)); got != c.want || !stated {
			t.Errorf("%+v: got %v, %v", c, got, stated)
		}
	}
	if got, stated := (Policy{}).Choose(nil, "", netip.Addr{}); got != DefaultInterval || stated {
		t.Errorf("with nothing stated: %v, %v", got, stated)
	}
}

func TestCadence(t *testing.T) {
	for name, c := range map[string]struct {
		atMillis []int
		paused   bool
		want     time.Duration
	}{
		"steady":         {[]int{0, 10020, 19990}, false, 10 * time.Second},
		"one gap":        {[]int{0, 10000}, false, 0},
		"uneven":         {[]int{0, 10000, 22000}, false, 0},
		"burst":          {[]int{0, 1, 2, 3}, false, 0},
		"across a pause": {[]int{0, 10000, 20000}, true, 0},
	} {
		var cadence Cadence
		var got time.Duration
		for i, at := range c.atMillis {
			var pauses int64
			if c.paused {
				pauses = int64(i / 2)
			}
			if interval, ok := cadence.Ping(time.UnixMilli(int64(at)), pauses); ok {
				got = interval
			}
		}
		if got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
