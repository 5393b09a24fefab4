// Package demo runs three in-memory Kafka brokers behind a real Culvert, makes
// them misbehave, and tells what a client saw. Every figure that it prints is
// read from the brokers, the proxy or the client as it runs.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"culvert/internal/admin"
	"culvert/internal/kafka"
	"culvert/internal/kafka/filter"
	"culvert/internal/observe"
	"culvert/internal/rule"
	"culvert/internal/transport"
)

// Options configure the demo.
type Options struct {
	// Listener accepts Kafka clients, and Admin serves the status page.
	Listener, Admin net.Listener
	// Advertise is the address that clients are given. Empty means the one they connected to.
	Advertise string
	// Version is shown on the status page.
	Version string
	// Out receives the story.
	Out io.Writer
	// FrozenFor is how long a broker stays frozen after Culvert has noticed, for
	// the reader to see it on the status page.
	FrozenFor time.Duration
	// Rehearse says that Rules may inject faults. With either, the demo is a test
	// rig: it tells no story and sends no traffic, which would meet the rules too.
	Rehearse bool
	Rules    []rule.Rule
	// Log gets the proxy's lines in a rig.
	Log *slog.Logger
}

// Run tells the story, and then serves until ctx ends.
func Run(ctx context.Context, options Options) error {
	brokers, err := startCluster()
	if err != nil {
		return fmt.Errorf("starting the embedded brokers: %w", err)
	}
	defer brokers.close()

	address := dialable(options.Listener)
	observer := observe.NewListener(observe.Info{
		Name: "demo", Protocol: observe.Kafka, Address: address, Doctor: "culvert doctor --brokers " + strings.Join(brokers.ListenAddrs(), ","),
		Rehearsal: options.Rehearse,
	}, nil)
	rules, isRig := new(rule.Live), options.Rehearse || len(options.Rules) > 0
	rules.Replace(options.Rules)
	observer.SetRules(rules)
	settings := kafka.Options{Seeds: brokers.ListenAddrs(), Advertise: options.Advertise, Observer: observer, Filters: filter.Options{Rules: rules}}
	if isRig {
		settings.Log = options.Log
	}
	proxy, err := kafka.New(settings)
	if err != nil {
		return err
	}
	defer transport.Start(options.Listener, transport.Options{Service: proxy, Rules: rules, Refused: observer.Refused}).Close()

	status := admin.New(admin.Options{Version: options.Version})
	status.SetListeners(observer)
	var background sync.WaitGroup
	defer background.Wait()
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	background.Go(func() { stop(status.Serve(running, options.Admin)) })

	t := &tour{
		out: options.Out, address: address, page: "http://" + dialable(options.Admin) + "/",
		frozenFor: options.FrozenFor, brokers: brokers, observer: observer,
	}
	if isRig {
		t.openRig(cmp.Or(options.Advertise, address), options)
		<-running.Done()
	} else {
		err = t.tellAndServe(running, cmp.Or(options.Advertise, address))
	}
	if ctx.Err() != nil {
		return nil
	}
	return errors.Join(err, context.Cause(running))
}

// dialable is where this machine reaches a listener, which may be bound to every interface.
func dialable(listener net.Listener) string {
	if addr, ok := listener.Addr().(*net.TCPAddr); ok && addr.IP.IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", strconv.Itoa(addr.Port))
	}
	return listener.Addr().String()
}
