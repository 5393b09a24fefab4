// Package view is the cluster as clients see it, and holds every rewrite of
// what brokers say about themselves.
//
// The real view shows the brokers' own ids, all at Culvert's address or each at
// one of its own. The virtual view shows ids of Culvert's own: one, several at
// one address, or one for each instance.
package view

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

const (
	// ID is the id of the first virtual broker.
	ID int32 = 0
	// MaxBrokers bounds the virtual brokers, and the instances.
	MaxBrokers = 256
)

// IDs says which clients get the real view.
type IDs string

// The choices.
const (
	Auto IDs = "auto" // those whose library is known to cope with it
	Real IDs = "real" // all
	One  IDs = "one"  // none
)

// Options configures a Cluster. The zero value shows real ids where that is safe.
type Options struct {
	// Advertise is the host:port that clients are given. When it is empty, each
	// is given the address that it connected to.
	Advertise string
	// IDs is Auto when it is empty.
	IDs IDs
	// Names or Ports, if set, gives each broker its own address and every client the real ids.
	Names Names
	Ports Ports
	// Brokers, if not zero, is the number of virtual ids to show in place of the real ones.
	Brokers int
	// Instances lists every instance of Culvert, this one included, and
	// InstanceID tells which one this is. It excludes Advertise and Brokers.
	Instances  []Instance
	InstanceID int32
	// DialPeer connects to another instance. Nil means the Dial given to New.
	DialPeer transport.Dial
}

// Instance is one process of Culvert with an id of its own.
type Instance struct {
	ID int32
	// Address is the host:port at which clients and other instances reach it.
	Address string
	// Rack is matched against the racks of the real brokers. It may be empty.
	Rack string
}

// Cluster makes the views of one listener.
type Cluster struct {
	options  Options
	topology *topology.Topology
	log      *slog.Logger
	// clientLog is for lines that a client can cause at will.
	clientLog *slog.Logger
	// local are the virtual brokers that this process is. Their Host is empty when it
	// depends on the connection.
	local []wire.Endpoint
	// perBroker is nil while all brokers share the listener's address.
	perBroker addressing

	mu     sync.Mutex // guards the peers' misses, and serialises changes to the roster
	peers  []*peer
	roster atomic.Pointer[roster] // nil without Instances
}

// Check validates the options.
func (o Options) Check() error {
	_, err := o.brokers()
	return err
}

// brokers returns all the virtual brokers, by id.
func (o Options) brokers() ([]wire.Endpoint, error) {
	if len(o.Instances) > 0 {
		return o.instances()
	}
	if o.Brokers < 0 || o.Brokers > MaxBrokers {
		return nil, fmt.Errorf("%d virtual brokers are not between 1 and %d", o.Brokers, MaxBrokers)
	}
	at, err := endpoint(o.Advertise)
	if o.Advertise != "" && err != nil {
		return nil, fmt.Errorf("advertised address: %w", err)
	}
	brokers := make([]wire.Endpoint, max(o.Brokers, 1))
	for i := range brokers {
		at.ID = ID + int32(i)
		brokers[i] = at
	}
	return brokers, nil
}

func (o Options) instances() ([]wire.Endpoint, error) {
	switch {
	case o.Brokers > 1:
		return nil, errors.New("each instance is one virtual broker, so a list of instances excludes several at one address")
	case len(o.Instances) > MaxBrokers:
		return nil, fmt.Errorf("%d instances exceed the limit of %d", len(o.Instances), MaxBrokers)
	case !slices.ContainsFunc(o.Instances, func(i Instance) bool { return i.ID == o.InstanceID }):
		return nil, fmt.Errorf("this instance's id, %d, is not in the list of instances", o.InstanceID)
	}
	var brokers []wire.Endpoint
	for i, instance := range o.Instances {
		at, err := endpoint(instance.Address)
		switch {
		case err != nil:
			return nil, fmt.Errorf("instance %d: %w", instance.ID, err)
		case instance.ID < 0:
			return nil, fmt.Errorf("instance %d: an id cannot be negative", instance.ID)
		case slices.ContainsFunc(o.Instances[:i], func(other Instance) bool { return other.ID == instance.ID || other.Address == instance.Address }):
			return nil, fmt.Errorf("instance %d at %s repeats the id or the address of another", instance.ID, instance.Address)
		case instance.ID == o.InstanceID && o.Advertise != "" && o.Advertise != instance.Address:
			return nil, fmt.Errorf("instance %d is listed at %s, and cannot also be advertised at %s", instance.ID, instance.Address, o.Advertise)
		}
		at.ID, at.Rack = instance.ID, instance.Rack
		brokers = append(brokers, at)
	}
	slices.SortFunc(brokers, func(a, b wire.Endpoint) int { return cmp.Compare(a.ID, b.ID) })
	return brokers, nil
}

func endpoint(address string) (wire.Endpoint, error) {
	const maxHostBytes = 255
	host, port, err := transport.ParseHostPort(address)
	if err != nil || host == "" || len(host) > maxHostBytes || port == 0 {
		return wire.Endpoint{}, fmt.Errorf("%q is not HOST:PORT", address)
	}
	return wire.Endpoint{Host: host, Port: int32(port)}, nil
}

// New returns the Cluster that stands for a real one.
func New(options Options, actual *topology.Topology, dial transport.Dial, log *slog.Logger) (*Cluster, error) {
	brokers, err := options.brokers()
	if err != nil {
		return nil, err
	}
	if options.DialPeer == nil {
		options.DialPeer = dial
	}
	c := &Cluster{options: options, topology: actual, log: log, clientLog: observe.NewLimitedLog(log), perBroker: newAddressing(options, actual)}
	if len(options.Instances) == 0 {
		c.local = brokers
		return c, nil
	}
	for _, b := range brokers {
		c.peers = append(c.peers, &peer{Endpoint: b})
		if b.ID == options.InstanceID {
			c.local = []wire.Endpoint{b}
		}
	}
	c.publish()
	return c, nil
}
