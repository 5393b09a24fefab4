package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"culvert/test/harness"
)

// A path is a way from clients to a Kafka cluster.
type path struct {
	name string
	open func(t *testing.T, c cluster) entrance
}

// An entrance is an open path.
type entrance struct {
	cluster
	// bootstrap is the comma-separated list that clients are given.
	bootstrap string
	proxy     proxy
}

// A workload runs clients through an entrance and measures.
type workload func(t *testing.T, e entrance) sample

func columns(paths []path, work workload, clusterFor func(*testing.T, path) cluster) []column {
	var all []column
	for _, p := range paths {
		all = append(all, column{p.name, func(t *testing.T) sample { return work(t, p.open(t, clusterFor(t, p))) }})
	}
	return all
}

var direct = path{"Direct", func(_ *testing.T, c cluster) entrance {
	return entrance{cluster: c, bootstrap: strings.Join(c.direct, ",")}
}}

var (
	plainHAProxy    = haproxy("HAProxy", "", "")
	bufferedHAProxy = haproxy("HAProxy, large buffers", "tune.bufsize 262144", "")
	splicedHAProxy  = haproxy("HAProxy, splice", "tune.pipesize 1048576", "option splice-request\n  option splice-response")
)

const haproxyConfig = `global
  maxconn 6000
  %s
defaults
  mode tcp
  timeout connect 5s
  timeout client 10m
  timeout server 10m
  %s
`

// haproxy relays each broker's advertised address. Clients learn no other, so
// they cannot go around it.
func haproxy(name, global, defaults string) path {
	return path{name, func(t *testing.T, c cluster) entrance {
		config := fmt.Appendf(nil, haproxyConfig, global, defaults)
		var bind, server string
		if c.ca != nil {
			bind, server = "ssl crt "+strconv.Quote(c.certificate.BothFile), "ssl verify required ca-file "+strconv.Quote(c.ca.CertFile)
		}
		for i, addr := range c.advertised {
			config = fmt.Appendf(config, "listen broker%d\n  bind %s %s\n  server broker %s %s\n", i, addr, bind, c.bound[i], server)
		}
		file := filepath.Join(t.TempDir(), "haproxy.cfg")
		harness.Check(t, os.WriteFile(file, config, 0o600))
		process := harness.Start(t, exec.Command("haproxy", "-db", "-f", file))
		for _, addr := range c.advertised {
			process.AwaitListening(t, addr)
		}
		return entrance{c, strings.Join(c.advertised, ","), proxy{pid: process.Pid()}}
	}}
}

const culvertName = "Culvert"

// oneID is Culvert as the libraries see it that cannot take the real ids.
var oneID = culvert("Culvert, one id", 0, "--broker-ids", "one")

// culverts returns a path for each binary under test.
func culverts(flags ...string) []path {
	paths := []path{culvert(culvertName, 0, flags...)}
	for i := 1; i < len(options.binaries); i++ {
		paths = append(paths, culvert(fmt.Sprint(culvertName, " ", i+1), i, flags...))
	}
	return paths
}

// culvert sets a trap at each broker's advertised address, which fails the
// trial if a client learns of one and goes there.
func culvert(name string, binary int, flags ...string) path {
	return path{name, func(t *testing.T, c cluster) entrance {
		harness.NewTrap(t, c.advertised...).Guard(t)
		args := []string{"kafka", "--brokers", strings.Join(c.advertised, ",")}
		for i, addr := range c.advertised {
			args = append(args, "--dial-map", addr+"="+c.bound[i])
		}
		if c.ca != nil {
			args = append(args, "--tls-cert", c.certificate.BothFile, "--broker-tls-ca", c.ca.CertFile)
		}
		addr, p := startCulvert(t, binary, slices.Concat(args, flags))
		return entrance{c, addr, p}
	}}
}

func startCulvert(t *testing.T, binary int, args []string) (addr string, p proxy) {
	if len(options.binaries) == 0 {
		t.Setenv("CGO_ENABLED", "0") // As in a release.
		options.binaries = []string{harness.Binary(t)}
	}
	if options.profiles != "" {
		p.admin = harness.FreeAddr(t)
		args = append(args, "--admin", p.admin, "--admin-pprof")
	}
	addr = harness.FreeAddr(t)
	process := harness.Start(t, exec.Command(options.binaries[binary], append(args, "--listen", addr)...))
	process.AwaitListening(t, addr)
	p.pid = process.Pid()
	return addr, p
}
