// Package virtual is the cluster that clients see: which virtual brokers exist,
// where they are, and which of them stands for a real broker.
package virtual

import (
	"culvert/internal/kafka/wire"
)

// ID is the id of the first virtual broker.
const ID int32 = 0

// View is the virtual cluster as one connection sees it.
type View struct {
	// Host and Port are the address that this client is given for us.
	Host string
	Port int32
}

// Leader returns the virtual broker that stands for a partition's real leader.
func (v *View) Leader(_ wire.TopicPartition, _ int32) wire.Endpoint {
	return wire.Endpoint{ID: ID, Host: v.Host, Port: v.Port}
}
