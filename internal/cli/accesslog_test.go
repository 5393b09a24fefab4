//go:build unix

package cli

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAReloadChangesRulesLogAndLabelsUnderAConnectedClient(t *testing.T) {
	seed, dir := startCluster(t).ListenAddrs()[0], t.TempDir()
	file := filepath.Join(dir, "culvert.yaml")
	configure := func(process, listener string) {
		text := fmt.Sprintf("{admin: 127.0.0.1:0, %s kafka: {brokers: %q, name: rig, listen: 127.0.0.1:0, rehearse: true, %s}}", process, seed, listener)
		check(t, os.WriteFile(file, []byte(text), 0o600))
	}
	configure("", "")
	culvert := startChild(t, "run", file)
	admin := culvert.await("admin port open", "url")
	conn := connect(t, culvert.await("listening", "address"))
	culvert.await("REHEARSAL", "")
	wantCode := func(want int16) {
		t.Helper()
		resp, err := conn.Request(t.Context(), &kmsg.MetadataRequest{Version: 8, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}})
		check(t, err)
		if got := resp.(*kmsg.MetadataResponse).Topics[0].ErrorCode; got != want {
			t.Errorf("got the code %d, want %d", got, want)
		}
	}
	wantCode(0)

	configure("access-log: missing/access.log,", "rules: topic=t deny")
	culvert.signal(syscall.SIGHUP)
	culvert.await("reload failed", "error")
	wantCode(0)

	const fault = "api=Metadata error=LEADER_NOT_AVAILABLE times=1"
	configure("access-log: access.log,", "metric-labels: client-id, access-log-only: topic=t, rules: "+fault)
	culvert.signal(syscall.SIGHUP)
	if rules := culvert.await("REHEARSAL", "rules"); rules != fault {
		t.Errorf("the log names the rules %q", rules)
	}
	culvert.await("reloaded", "")
	wantCode(5)
	wantCode(0)
	advertised(t, conn)

	response, err := http.Get(admin + "/metrics")
	check(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	check(t, err)
	for _, want := range []string{
		`culvert_rehearsal{listener="rig"} 1`, `culvert_rule_hits_total{listener="rig",rule="` + fault + `"} 1`,
		`culvert_usage_requests_total{client_id="test",listener="rig",principal="",topic=""} 3`, `culvert_access_log_lines_total{outcome="dropped"} 0`,
	} {
		if !strings.Contains(string(metrics), want) {
			t.Errorf("no %s", want)
		}
	}

	culvert.signal(syscall.SIGTERM)
	culvert.await("stopped", "")
	logged := readExample(t, filepath.Join(dir, "access.log"))
	if strings.Count(logged, "\n") != 2 || !strings.Contains(logged, `"outcome":"LEADER_NOT_AVAILABLE","rule":"`+fault) {
		t.Error(logged)
	}
}

func TestARotationsSignalDoesNotEndAProcessWithoutAFile(t *testing.T) {
	culvert := startChild(t, "kafka", "--brokers", startCluster(t).ListenAddrs()[0], "--listen=127.0.0.1:0", "--access-log", filepath.Join(t.TempDir(), "log"))
	culvert.await("listening", "")
	culvert.signal(syscall.SIGHUP)
	culvert.signal(syscall.SIGTERM)
	culvert.await("stopped", "")
}
