package route

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// Inconclusive is the code of a lookup that found nothing and may be repeated.
const Inconclusive int16 = -2

// Each kind of lookup is a request of its own. Names and ids cannot share one,
// since a broker ignores the names when there is an id.
const (
	byName = iota
	byID
	byGroup
	byTransaction
	lookupKinds
)

// lookupQueue gathers questions while an earlier batch is under way, so that
// an answer is never older than its question.
type lookupQueue struct {
	asked []question
	busy  bool
}

type question struct {
	target api.Target
	done   func(code int16)
}

// Find renews the route to a target, or else the list of brokers. It asks as
// the client, so done gets the error that the client would have got, or zero.
func (e *Engine) Find(target api.Target, done func(code int16)) {
	kind := byName
	switch {
	case target.Route == api.Group:
		kind = byGroup
	case target.Route == api.Transaction:
		kind = byTransaction
	case target.Topic.ID != [16]byte{}:
		kind = byID
	}
	e.lookups[kind].asked = append(e.lookups[kind].asked, question{target, done})
	e.finder.Soon()
}

// NoteTopic reports that the client uses a topic.
func (e *Engine) NoteTopic(topic wire.Topic) {
	if name := e.pool.Topology.TopicName(topic); name != "" {
		e.pool.Observer.Topic(name)
	}
}

func (e *Engine) find(it *item) {
	e.setState(it, finding)
	e.Find(it.Target, func(code int16) {
		switch {
		case it.state != finding:
		case code == 0:
			it.looked = true
			e.setState(it, waiting)
		case code == Inconclusive:
			e.retry(it, "its route cannot be looked up")
		default:
			it.Code = code
			it.call.Plan.Fail(it.index, code)
			if kerr.IsRetriable(kerr.ErrorForCode(code)) {
				it.doomLater()
			}
			e.accept(it)
		}
	})
}

func (e *Engine) startLookups() {
	for kind := range e.lookups {
		queue := &e.lookups[kind]
		if queue.busy || len(queue.asked) == 0 {
			continue
		}
		l := &lookup{routes: e.pool.Topology, outline: api.Outline{Items: []api.Item{{Repeatable: true}}}}
		asked := queue.asked
		if kind == byName || kind == byID {
			l.request = e.metadataRequest(asked)
		} else {
			l.request, asked = e.coordinatorRequest(asked)
		}
		queue.asked, queue.busy = queue.asked[len(asked):], true
		e.Submit(&Call{API: wire.APIOf(l.request), Plan: l, Done: func() {
			queue.busy = false
			e.finder.Soon()
			for _, q := range asked {
				q.done(l.result(q.target))
			}
		}})
	}
}

// negotiate gives req the newest version that every broker has.
func (e *Engine) negotiate(req kmsg.Request, oldest int16) {
	version := req.MaxVersion()
	for _, versions := range e.pool.Topology.Snapshot().Versions() {
		if _, newest, ok := wire.Range(versions, req.Key()); ok {
			version = min(version, newest)
		}
	}
	req.SetVersion(max(version, oldest))
}

func (e *Engine) metadataRequest(asked []question) kmsg.Request {
	req := kmsg.NewPtrMetadataRequest()
	e.negotiate(req, 4) // older versions would create the topics
	req.Topics = []kmsg.MetadataRequestTopic{}
	seen := map[wire.Topic]bool{}
	for _, q := range asked {
		if topic := q.target.Topic; q.target.Route == api.Leader && !seen[topic] {
			seen[topic] = true
			named := kmsg.MetadataRequestTopic{TopicID: topic.ID}
			if topic.ID == [16]byte{} {
				named.Topic = &topic.Name
			}
			req.Topics = append(req.Topics, named)
		}
	}
	return req
}

// coordinatorRequest also returns the questions that it covers, which before
// version 4 is one.
func (e *Engine) coordinatorRequest(asked []question) (kmsg.Request, []question) {
	req, first := kmsg.NewPtrFindCoordinatorRequest(), coordinatorKey(asked[0].target)
	req.CoordinatorType, req.CoordinatorKey = first.Type, first.Key
	if e.negotiate(req, 0); req.Version < 4 {
		return req, asked[:1]
	}
	for _, q := range asked {
		req.CoordinatorKeys = append(req.CoordinatorKeys, q.target.Key)
	}
	return req, asked
}

// lookup is the api.Plan of a request of our own.
type lookup struct {
	routes  *topology.Topology
	outline api.Outline
	request kmsg.Request

	answered     bool
	topics       map[wire.Topic]*kmsg.MetadataResponseTopic
	coordinators map[string]int16
}

func (c *Call) isLookup() bool {
	_, ok := c.Plan.(*lookup)
	return ok
}

func (l *lookup) Outline() *api.Outline              { return &l.outline }
func (l *lookup) Request(m *buffer.Message, _ []int) { m.B = l.request.AppendTo(m.B) }
func (l *lookup) Fail(int, int16)                    {}
func (l *lookup) Answer(*buffer.Message) error       { return nil }
func (l *lookup) Release()                           {}

func (l *lookup) Response(body wire.Body, broker int32, _ []int) (time.Duration, error) {
	resp, err := body.DecodeResponse()
	if err != nil {
		return 0, err
	}
	switch resp := resp.(type) {
	case *kmsg.MetadataResponse:
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return 0, err
		}
		if err := l.routes.LearnMetadata(broker, resp); err != nil {
			return 0, err
		}
		l.topics = map[wire.Topic]*kmsg.MetadataResponseTopic{}
		for i := range resp.Topics {
			topic := &resp.Topics[i]
			if topic.Topic != nil {
				l.topics[wire.Topic{Name: *topic.Topic}] = topic
			}
			if topic.TopicID != [16]byte{} {
				l.topics[wire.Topic{ID: topic.TopicID}] = topic
			}
		}
	case *kmsg.FindCoordinatorResponse:
		req := l.request.(*kmsg.FindCoordinatorRequest)
		l.routes.LearnCoordinators(req, resp)
		l.coordinators = map[string]int16{}
		for _, c := range topology.Coordinators(req, resp) {
			l.coordinators[c.Key] = c.ErrorCode
		}
	}
	l.answered = true
	millis, _ := resp.(kmsg.ThrottleResponse).Throttle()
	return time.Duration(millis) * time.Millisecond, nil
}

// result returns what the answer says about one target.
func (l *lookup) result(target api.Target) int16 {
	switch target.Route {
	case api.Leader:
		return partitionCode(l.topics[target.Topic], target.Partition)
	case api.Group, api.Transaction:
		if code, ok := l.coordinators[target.Key]; ok && !kerr.IsRetriable(kerr.ErrorForCode(code)) {
			return code
		}
	default:
		if l.answered {
			return 0
		}
	}
	return Inconclusive
}

func partitionCode(topic *kmsg.MetadataResponseTopic, partition int32) int16 {
	switch {
	case topic == nil, topic.ErrorCode == kerr.LeaderNotAvailable.Code:
		return Inconclusive
	case topic.ErrorCode == kerr.InvalidTopicException.Code,
		topic.ErrorCode == 0 && (partition < 0 || int(partition) >= len(topic.Partitions)):
		return kerr.UnknownTopicOrPartition.Code
	}
	return topic.ErrorCode
}
