package topology

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOneWideAnswerLeavesOthersTheirCoordinators(t *testing.T) {
	routes := newTopology()
	learn := func(keys int, prefix string) {
		answer := &kmsg.FindCoordinatorResponse{Version: 4}
		for i := range keys {
			answer.Coordinators = append(answer.Coordinators, kmsg.FindCoordinatorResponseCoordinator{Key: fmt.Sprint(prefix, i), NodeID: 7, Host: "b", Port: 1})
		}
		routes.LearnCoordinators(new(kmsg.FindCoordinatorRequest), answer)
	}
	learn(1, "quiet-")
	learn(100_000, "greedy-")
	if id, known := routes.Coordinator(CoordinatorKey{Key: "quiet-0"}); !known || id != 7 {
		t.Error("the route was lost")
	}
}

func TestAFloodOfKeysIsBoundedAndLeavesThoseInUse(t *testing.T) {
	var c coordinators
	c.forgetCoordinators()
	inUse, padding := CoordinatorKey{Key: "in use"}, strings.Repeat("x", 1000)
	c.setCoordinator(inUse, 7)
	for i := range 20_000 {
		c.setCoordinator(CoordinatorKey{Key: fmt.Sprint(i, padding)}, 1)
		if id, known := c.Coordinator(inUse); !known || id != 7 {
			t.Fatalf("the key in use was lost after %d others", i)
		}
	}
	bytes, g := 0, c.generations.Load()
	for _, generation := range []func(func(key, id any) bool){g.young.Range, g.old.Range} {
		for key := range generation {
			bytes += key.(CoordinatorKey).Bytes()
		}
	}
	if bytes > 2*generationBytes+2*len(padding) {
		t.Errorf("%d bytes are kept", bytes)
	}
}
