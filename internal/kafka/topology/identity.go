package topology

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"culvert/internal/clock"
	"culvert/internal/ending"
)

const (
	// foreignFor is how long a broker of another cluster is left alone.
	foreignFor = 5 * time.Second
	// goneAfter is the silence after which a broker no longer stands for its cluster.
	goneAfter = 30 * time.Second
)

// ErrOtherCluster means that a broker belongs to another cluster than the rest.
var ErrOtherCluster = errors.New("the broker belongs to another cluster")

// admitCluster refuses a broker of another cluster while one of ours may still
// answer. Once none can, the cluster has been replaced, and a new era begins.
func (t *Topology) admitCluster(s *Snapshot, from int32, id string) error {
	switch {
	case id == "" || id == s.ClusterID:
		return nil
	case s.ClusterID == "":
	case t.options.ClusterID != "" || slices.ContainsFunc(s.Brokers, func(b Broker) bool { return b.ID != from && b.standsForCluster() }):
		err := fmt.Errorf("%w: %s, not %s", ErrOtherCluster, id, s.ClusterID)
		if b := s.Broker(from); b != nil {
			b.foreign = clock.Now()
			t.markDown(b, Foreign, err)
			b.monitor.wake()
		}
		return err
	default:
		t.options.Log.Warn("the cluster was replaced by another; --cluster-id would refuse that", "old", s.ClusterID, "new", id)
		s.Era = new(ending.Signal)
		s.Brokers = slices.DeleteFunc(s.Brokers, func(b Broker) bool { return !b.IsSeed() })
		for i := range s.Brokers {
			s.Brokers[i].foreign = 0
		}
		t.forgetRoutes()
	}
	s.ClusterID = id
	return nil
}

// standsForCluster holds for a while after a broker has left the list, since one
// broker's word can take all of them off it.
func (b *Broker) standsForCluster() bool {
	return (b.Listed() || clock.Since(b.unlisted) < foreignFor) && (!b.Health.Down() || b.Health == Silent && time.Since(b.Since) < goneAfter)
}
