package wire

import (
	"net/netip"
	"testing"

	"culvert/internal/observe"
)

func TestARebalanceIsCountedButIsNoTrouble(t *testing.T) {
	l := new(observe.Listener)
	l.SetCodes(Codes)
	c := l.Connect(netip.AddrPort{})
	c.Request(observe.Request{API: "Produce", Code: 6})
	c.Request(observe.Request{API: "Heartbeat", Code: 27})
	if got := l.Clients()[0]; got.Errors != 1 || got.LastError != "Produce: NOT_LEADER_OR_FOLLOWER" {
		t.Errorf("client = %+v", got)
	}
	if got := l.Requests()[0].Errors; got["REBALANCE_IN_PROGRESS"] != 1 {
		t.Errorf("errors = %v", got)
	}
}
