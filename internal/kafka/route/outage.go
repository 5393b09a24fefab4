package route

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/clock"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// reportEvery is how often a polling client gets the error of a partition that
// is down. Some clients drop the whole answer over it.
const reportEvery = time.Second

// DownCode is that error. Java gives up on any other that would fit.
var DownCode = kerr.NotLeaderForPartition.Code

// Outage is a partition that a poll cannot read. The zero value is none.
type Outage struct {
	begun    bool
	reported clock.Instant
}

// Begun reports whether the partition is down.
func (o *Outage) Begun() bool { return o.begun }

// Due reports whether the next answer must carry DownCode.
func (o *Outage) Due(now clock.Instant) bool { return o.begun && now.Sub(o.reported) >= reportEvery }

// Reported notes that an answer has carried it.
func (o *Outage) Reported(now clock.Instant) { o.reported = now }

// NoteOutage begins an outage at a location that is Down, unless a direct client
// would still be waiting for that broker and nothing else waits behind it.
func (l *Locator) NoteOutage(o *Outage, at Location, topic wire.Topic, api wire.API) {
	b := at.Broker
	if o.begun || b != nil && b.Health == topology.Silent && !l.Shared() && l.Lock.Now().Sub(clock.At(b.Since)) < usualTimeout {
		return
	}
	o.begun = true
	fault := observe.Fault{Kind: observe.Surfaced, Topic: l.Topology.TopicName(topic), Detail: api.Name() + ": a partition has no leader that answers"}
	if b != nil {
		fault.Broker = b.Name()
		l.Observer.Part(observe.Request{API: api.Name(), Version: api.Version, Broker: b.ID, Code: DownCode})
	}
	l.Observer.Fault(fault)
}
