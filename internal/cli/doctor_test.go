package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/twmb/franz-go/pkg/kfake"

	"culvert/internal/certtest"
	"culvert/internal/doctor"
)

// runDoctor returns the report or else the error, and the exit status.
func runDoctor(t *testing.T, args ...string) (output string, status int) {
	t.Helper()
	var out bytes.Buffer
	command, err := newParser(&Console{Out: &out, Err: &out}).Parse(append([]string{"doctor", "--broker-timeout=1m"}, args...))
	if err != nil {
		t.Fatal(err)
	}
	command.BindTo(t.Context(), (*context.Context)(nil))
	err = command.Run()
	if err == nil {
		return out.String(), 0
	}
	if out.Len() == 0 {
		out.WriteString(err.Error())
	}
	if coded := kong.ExitCoder(nil); errors.As(err, &coded) {
		return out.String(), coded.ExitCode()
	}
	return out.String(), exitFailure
}

func TestDoctorExitStatus(t *testing.T) {
	cluster := kfake.MustCluster()
	defer cluster.Close()
	good := cluster.ListenAddrs()[0]
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	closed := socket.Addr().String()
	socket.Close()

	for _, c := range []struct {
		args   string
		status int
		text   string
	}{
		{"--brokers " + good, 0, "Healthy: 3 of 3"},
		{"--brokers " + good + "," + closed, 1, "Seed " + closed + " takes no connection"},
		{"--brokers " + closed, 3, "Unusable"},
		{"--brokers pulsar://" + closed, 3, "LOOKUP"},
		{"--json", 2, "--brokers: it is required"},
		{"--brokers pulsar-1", 2, "add the port"},
		{"--brokers pulsar+tls://" + closed, 2, "pulsar+ssl://"},
		{"--brokers " + good + " --token x", 2, "for Pulsar"},
	} {
		if output, status := runDoctor(t, strings.Fields(c.args)...); status != c.status || !strings.Contains(output, c.text) {
			t.Errorf("%s: status %d, want %d and %q in:\n%s", c.args, status, c.status, c.text, output)
		}
	}

	output, _ := runDoctor(t, "--brokers", good+","+closed, "--json")
	var report doctor.Report
	if err := json.Unmarshal([]byte(output), &report); err != nil || report.Health != doctor.Degraded || len(report.Brokers) != 4 {
		t.Errorf("%v in:\n%s", err, output)
	}
}

func TestDoctorExaminesEachListenerOfAFile(t *testing.T) {
	open, secured := kfake.MustCluster(), kfake.MustCluster(kfake.EnableSASL(), kfake.Superuser("PLAIN", "alice", "secret"))
	defer open.Close()
	defer secured.Close()
	const alice = "--sasl-mechanism PLAIN --sasl-username alice --sasl-password secret"
	path, certificate := filepath.Join(t.TempDir(), "culvert.yaml"), certtest.NewCA(t).Issue(t, "culvert", "right.test")
	for _, c := range []struct {
		second, flags string
		status        int
		text          string
	}{
		{"", "", 0, "Healthy as far as the login"},
		{"", "--json", 0, `"listener": "second"`},
		{"", alice, 0, "3 of 3 brokers passed every step.\n\nListener second"},
		{"sasl-mechanism: PLAIN, sasl-username: alice, sasl-password: secret", "", 0, "Broker 2 at " + secured.ListenAddrs()[2]},
		{"tls-cert: " + certificate.BothFile + ", advertise: right.test:1", "", 0, "is valid only until"},
		{"tls-cert: " + certificate.BothFile + ", advertise: wrong.test:1", "", 1, "does not name wrong.test"},
		{"tls-cert: " + certificate.BothFile + ", name-per-broker: 'b{id}.right.test'", alice, 1, "does not name b0.right.test"},
		{"port-per-broker: 9100-9101", alice, 1, "use 9100-9102"},
		{"broker-tls: true", "", 3, "`broker-tls: true`"},
		{"typo: 1", "", 2, `culvert.yaml:3: unknown key "typo"`},
		{"", "--broker-tls", 2, "--broker-tls cannot be given with a file"},
	} {
		check(t, os.WriteFile(path, fmt.Appendf(nil, "kafka:\n- {brokers: %s}\n- {name: second, listen: 127.0.0.1:0, brokers: %s, %s}",
			open.ListenAddrs()[0], secured.ListenAddrs()[0], c.second), 0o600))
		output, status := runDoctor(t, append(strings.Fields(c.flags), path)...)
		if status != c.status || !strings.Contains(output, c.text) {
			t.Errorf("%s %s: status %d, want %d and %q in:\n%s", c.second, c.flags, status, c.status, c.text, output)
		}
	}
}
