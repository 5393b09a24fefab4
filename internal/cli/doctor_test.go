package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/twmb/franz-go/pkg/kfake"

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
	if err = command.Run(); err == nil {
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
