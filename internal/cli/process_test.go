//go:build unix

package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

const patience = time.Minute

// child is a culvert process whose log a test reads line by line.
type child struct {
	t   *testing.T
	cmd *exec.Cmd
	log *bufio.Scanner
}

func startChild(t *testing.T, args ...string) *child {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	cmd := exec.CommandContext(ctx, "culvert", append(args, "--log-format=json")...)
	stderr, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		cancel()
		_ = cmd.Wait()
	})
	return &child{t, cmd, bufio.NewScanner(stderr)}
}

// await skips to the next line that has text, and returns one of its fields.
func (c *child) await(text, field string) string {
	c.t.Helper()
	for c.log.Scan() {
		c.t.Log(c.log.Text())
		var line map[string]any
		check(c.t, json.Unmarshal(c.log.Bytes(), &line))
		if strings.Contains(c.log.Text(), text) {
			return fmt.Sprint(line[field])
		}
	}
	c.t.Fatalf("the log ended without %q", text)
	return ""
}

func (c *child) signal(signal os.Signal) { check(c.t, c.cmd.Process.Signal(signal)) }

func startCluster(t *testing.T) *kfake.Cluster {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "t"))
	check(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

func connect(t *testing.T, address string) *wire.Conn {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	check(t, err)
	conn := wire.NewConn(socket, address, "test")
	t.Cleanup(conn.Close)
	return conn
}

// advertised is the address that conn is told, or "" once it has been closed.
func advertised(t *testing.T, conn *wire.Conn) string {
	response, err := conn.Request(t.Context(), &kmsg.MetadataRequest{Version: 8})
	if err != nil {
		return ""
	}
	broker := response.(*kmsg.MetadataResponse).Brokers[0]
	return fmt.Sprintf("%s:%d", broker.Host, broker.Port)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw that %s", what)
		}
	}
}

func status(t *testing.T, url string) int {
	response, err := http.Get(url)
	check(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestReload(t *testing.T) {
	broker := startCluster(t).ListenAddrs()[0]
	path := filepath.Join(t.TempDir(), "culvert.yaml")
	write := func(listeners ...string) {
		text := "kafka:\n"
		for _, listener := range listeners {
			if !strings.Contains(listener, "listen:") {
				listener += ", listen: 127.0.0.1:0"
			}
			text += fmt.Sprintf("  - {brokers: %s, name: %s}\n", broker, listener)
		}
		check(t, os.WriteFile(path, []byte(text), 0o600))
	}
	write("kept", "limited", "changed", "removed")
	culvert := startChild(t, "run", path)
	var conns []*wire.Conn
	for range 4 {
		conns = append(conns, connect(t, culvert.await("listening", "address")))
	}
	kept, limited, changed, removed := conns[0], conns[1], conns[2], conns[3]
	wantServed := func(conns ...*wire.Conn) {
		t.Helper()
		for i, conn := range conns {
			if got := advertised(t, conn); got != conn.Address {
				t.Fatalf("connection %d to %s is told %q", i, conn.Address, got)
			}
		}
	}
	wantServed(conns...)

	for last, want := range map[string]string{
		"typo, read_only: true":    `culvert.yaml:3: unknown key "read_only"`,
		"taken, listen: " + broker: "address already in use",
	} {
		write("changed, advertise: new.test:1", last)
		culvert.signal(syscall.SIGHUP)
		if got := culvert.await("nothing changed", "error"); !strings.Contains(got, want) {
			t.Errorf("the reload failed with %q, want %q", got, want)
		}
		wantServed(slices.Concat(conns, []*wire.Conn{connect(t, changed.Address)})...)
	}

	write("added", "kept", "limited, max-connections: 1", "changed, advertise: new.test:1")
	culvert.signal(syscall.SIGHUP)
	added := connect(t, culvert.await(`"added"`, "address"))
	culvert.await("reloaded", "")
	eventually(t, "the affected connections closed", func() bool { return advertised(t, changed)+advertised(t, removed) == "" })
	wantServed(kept, limited, added)
	if got := advertised(t, connect(t, changed.Address)); got != "new.test:1" {
		t.Errorf("a new client of the changed listener is told %q", got)
	}
	if advertised(t, connect(t, limited.Address)) != "" {
		t.Error("the new limit does not hold")
	}
}

// A broker holds a request while Culvert is told to stop.
func TestTerminateDrains(t *testing.T) {
	for name, test := range map[string]struct {
		timeout  string
		answered bool
	}{
		"the request is answered": {"1m", true},
		"the deadline ends it":    {"100ms", false},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := startCluster(t)
			arrived, release := make(chan struct{}), make(chan struct{})
			cluster.ControlKey(kmsg.CreateTopics.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				cluster.DropControl()
				close(arrived)
				cluster.SleepControl(func() {
					select {
					case <-release:
					case <-t.Context().Done():
					}
				})
				return nil, nil, false
			})
			culvert := startChild(t, "kafka", "--brokers", cluster.ListenAddrs()[0], "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", "--drain-timeout", test.timeout)
			admin := culvert.await("admin", "url")
			address := culvert.await("listening", "address")
			eventually(t, "it is ready", func() bool { return status(t, admin+"/readyz") == http.StatusOK })

			busy, answer := connect(t, address), make(chan error, 1)
			go func() {
				_, err := busy.Request(t.Context(), &kmsg.CreateTopicsRequest{Version: 4, TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{
					{Topic: "new", NumPartitions: 1, ReplicationFactor: 1},
				}})
				answer <- err
			}()
			<-arrived
			idle := connect(t, address)
			if advertised(t, idle) == "" {
				t.Fatal("a second client is not served")
			}
			culvert.signal(syscall.SIGTERM)
			culvert.await("draining", "")
			if test.answered {
				eventually(t, "the idle client is closed", func() bool { return advertised(t, idle) == "" })
				if ready, alive := status(t, admin+"/readyz"), status(t, admin+"/healthz"); ready != http.StatusServiceUnavailable || alive != http.StatusOK {
					t.Errorf("while draining, /readyz is %d and /healthz %d", ready, alive)
				}
				close(release)
			}
			if err := <-answer; (err == nil) != test.answered {
				t.Errorf("the request in flight ended with error %v", err)
			}
			culvert.await("stopped", "")
			check(t, culvert.cmd.Wait())
		})
	}
}

func TestRefusesToDialItself(t *testing.T) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	address := free.Addr().String()
	check(t, free.Close())
	startChild(t, "kafka", "--brokers", address, "--listen", address).await("Culvert's own listener", "")
}
