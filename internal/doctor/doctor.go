// Package doctor examines every broker of a Kafka or Pulsar cluster, one step
// at a time, the way Culvert would reach it, and says what fails and what to
// change. It writes no record and creates no topic.
//
//	report := doctor.Kafka(ctx, doctor.Options{Seeds: seeds}, nil)
//	fmt.Print(report)
package doctor

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"culvert/internal/transport"
)

const (
	defaultTimeout = 5 * time.Second
	// maxAddresses bounds the brokers examined, whatever the cluster names.
	maxAddresses = 512
	clientName   = "culvert-doctor"
)

// Options say where a cluster is. Only Seeds is required.
type Options struct {
	// Seeds are brokers as host:port. The others are found through them.
	Seeds []string
	// Dialer is how brokers are reached.
	Dialer transport.Dialer
	// Timeout bounds each step. Zero means five seconds.
	Timeout time.Duration
	// Listener, if there is one, is examined too, and its clients may bring the login.
	Listener *Listener
}

// survey is one run over a cluster.
type survey struct {
	Options
	// converse takes an examination on from an open connection, and calls
	// visit with each broker that it hears of.
	converse func(context.Context, *examination)

	running sync.WaitGroup
	mu      sync.Mutex
	exams   []*examination
}

// run examines the seeds and all that they lead to. Each broker's turn begins
// the moment it is heard of, so a silent one holds up no other.
func (s *survey) run(ctx context.Context) {
	s.Timeout = cmp.Or(s.Timeout, defaultTimeout)
	for _, seed := range s.Seeds {
		s.visit(ctx, seed)
	}
	s.running.Wait()
}

func (s *survey) visit(ctx context.Context, address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.examOf(address) != nil || len(s.exams) == maxAddresses {
		return
	}
	e := &examination{survey: s, Broker: Broker{Address: address, Seed: slices.Contains(s.Seeds, address)}}
	s.exams = append(s.exams, e)
	s.running.Go(func() {
		e.reach(ctx)
		if e.ended() {
			return
		}
		defer func() { _ = e.conn.Close() }()
		s.converse(ctx, e)
	})
}

func (s *survey) examOf(address string) *examination {
	for _, e := range s.exams {
		if e.Address == address {
			return e
		}
	}
	return nil
}
