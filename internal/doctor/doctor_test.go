package doctor

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"
)

// brief is the timeout of the tests that wait for it. The others get patient.
const brief, patient = 3 * time.Second, time.Minute

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// silent returns an address at which the kernel accepts, and nobody reads.
func silent(t *testing.T) string { return listen(t).Addr().String() }

// serve returns an address at which handle gets each connection.
func serve(t *testing.T, handle func(net.Conn)) string {
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	listener := listen(t)
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() {
				defer conn.Close()
				handle(conn)
			})
		}
	})
	return listener.Addr().String()
}

func expect(t *testing.T, report Report, health Health, texts ...string) {
	t.Helper()
	if report.Health != health {
		t.Errorf("health is %s, want %s:\n%s", report.Health, health, report)
	}
	for _, text := range texts {
		if !strings.Contains(report.String(), text) {
			t.Errorf("no %q in:\n%s", text, report)
		}
	}
}

func TestTextReport(t *testing.T) {
	report := Report{
		Health: Degraded,
		steps:  []string{stepDNS, stepTCP, stepVersions},
		Brokers: []Broker{
			{ID: "1", Address: "a:1", Advertised: true, Steps: []Step{{Outcome: Skipped}, {Outcome: Passed}, {stepVersions, Passed, "v1\x1b[2J", 0}}},
			{
				ID: "2", Address: "b:1", MappedTo: "c:2", Advertised: true, Steps: []Step{{Outcome: Passed}, {Outcome: Failed}},
				Problem: "is silent", Fix: "Wake it.", Leads: Partitions{"orders": {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, "audit": {4}},
			},
		},
	}
	want := `BROKER                   DNS  TCP     VERSIONS
Broker 1 at a:1          -    ok      ok        v1 [2J
Broker 2 at b:1 via c:2  ok   FAILED

Broker 2 at b:1 via c:2 is silent.
  It leads audit [4], orders [0 1 2 3 4 5 6 7 and 2 more].
  Wake it.

Degraded: 1 of 2 brokers passed every step.
`
	if got := fmt.Sprint(report); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
