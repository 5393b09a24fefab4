package statuspage

import (
	"os/exec"
	"regexp"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/browser"
	"culvert/test/harness"
)

func TestPageOfTheDemoShowsARealClient(t *testing.T) {
	page := browser.Open(t, "about:blank")
	address := harness.FreeAddr(t)
	demo := harness.Start(t, exec.Command(harness.Binary(t), "demo", "--listen", address, "--admin", "127.0.0.1:0"))
	demo.AwaitOutput(t, "status page is at")
	page.Visit(regexp.MustCompile(`http://\S+`).FindString(demo.Output()))
	page.Shows(".verdict", "Broker 1 is not answering", "culvert doctor --brokers")
	page.Screenshot("demo-frozen")

	demo.AwaitOutput(t, "kcat -b "+address)
	client := harness.Client(t, address, kgo.ClientID(markup), kgo.SoftwareNameAndVersion("shop", "2.1"))
	harness.Check(t, client.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders"}).FirstErr())
	page.Shows(".clients", markup, "shop 2.1", "orders")
	page.Shows(".brokers", "3 of 3 up")
	page.Shows(".faults", "An idle connection was closed", "leader moved", "no answer from broker 1", "reaches broker 1 again")
	page.Screenshot("demo")

	demo.Signal(t, syscall.SIGTERM)
	if status := demo.Wait(t); status != 0 {
		t.Errorf("exit status %d", status)
	}
}
