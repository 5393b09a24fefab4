package interop

import (
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

// refusalDelay is how long the brokers take to refuse a login. It is longer
// than Culvert gives a broker to answer a probe.
const refusalDelay = 5 * time.Second

// slowRefusal expects a wrong password to be called that, and no broker to be called silent.
func (c cluster) slowRefusal(t *testing.T) {
	ownLogin := []string{"--brokers", c.Login(1), "--sasl-mechanism", "PLAIN", "--sasl-username", "alice", "--sasl-password", "wrong"}
	harness.Together(t,
		harness.Subtest{Name: "Client", Run: func(t *testing.T) {
			proxy := harness.StartCulvert(t, "kafka", "--brokers", c.Login(1))
			for _, addr := range []string{c.Login(1), proxy.Addr} {
				if err := logIn(t, addr, "wrong"); !errors.Is(err, kerr.SaslAuthenticationFailed) {
					t.Errorf("a wrong password at %s gives %v", addr, err)
				}
				harness.Check(t, logIn(t, addr, password))
			}
		}},
		harness.Subtest{Name: "Java", Run: func(t *testing.T) {
			config := writeFile(t, "security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN",
				`sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="alice" password="wrong";`)
			addr := harness.StartCulvert(t, "kafka", "--brokers", c.Login(1)).Addr
			expectRefusal(t, c.ToolCommand("topics", "--bootstrap-server", addr, "--command-config", config, "--list"))
		}},
		harness.Subtest{Name: "OwnLogin", Run: func(t *testing.T) {
			harness.StartCulvert(t, append([]string{"kafka"}, ownLogin...)...).AwaitOutput(t, brokersWords)
		}},
		harness.Subtest{Name: "Doctor", Run: func(t *testing.T) {
			expectRefusal(t, exec.Command(harness.Binary(t), append([]string{"doctor"}, ownLogin...)...))
		}},
	)
}

const brokersWords = "Invalid username or password"

func expectRefusal(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	p := harness.Start(t, cmd)
	if status := p.Wait(t); status == 0 || !strings.Contains(p.Output(), brokersWords) {
		t.Errorf("it exits with %d, and should say %q", status, brokersWords)
	}
}

// logIn logs in as alice, once.
func logIn(t *testing.T, addr, password string) error {
	ctx, conn := harness.Context(t), harness.Dial(t, addr, "login")
	if _, err := (&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).RequestWith(ctx, conn); err != nil {
		return err
	}
	response, err := (&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00alice\x00" + password)}).RequestWith(ctx, conn)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.ErrorCode)
}
