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

// inconclusive is the code of a lookup that found nothing and may be repeated.
const inconclusive int16 = -2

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
	// askTwice has a second broker asked if the first is of no help, since it may
	// hold old metadata. To name deniedBy again is of no help.
	askTwice bool
	deniedBy *int32
	// done gets the error that the client would have got, or zero.
	done func(code int16)
}

func kindOf(target api.Target) int {
	switch {
	case target.Route == api.Group:
		return byGroup
	case target.Route == api.Transaction:
		return byTransaction
	case target.Topic.ID != [16]byte{}:
		return byID
	}
	return byName
}

// queueFor returns where a question about the target waits. Most connections never have one.
func (l *Locator) queueFor(target api.Target) *lookupQueue {
	if l.lookups == nil {
		l.lookups = new([lookupKinds]lookupQueue)
	}
	return &l.lookups[kindOf(target)]
}

func (l *Locator) enqueue(q question) {
	queue := l.queueFor(q.target)
	queue.asked = append(queue.asked, q)
	l.asker.RunSoon()
}

func (l *Locator) startLookups() {
	for kind := range l.lookups {
		queue := &l.lookups[kind]
		if queue.busy || len(queue.asked) == 0 {
			continue
		}
		plan, asked := &lookup{outline: api.Outline{Items: []api.Item{{Repeatable: true}}}}, queue.asked
		if kind == byName || kind == byID {
			plan.request = l.metadataRequest(asked)
		} else {
			plan.request, asked = l.coordinatorRequest(asked)
		}
		queue.asked, queue.busy = queue.asked[len(asked):], true
		r := &api.Request{Client: l.Client, Arrived: l.Lock.Now(), Descriptor: api.Lookup(plan.request.Key()), Plan: plan}
		r.API, r.Finished = wire.APIOf(plan.request), func(*api.Request) {
			queue.busy = false
			l.asker.RunSoon()
			l.conclude(plan, asked)
		}
		l.start(r)
	}
}

// conclude hands a lookup's results to those who asked.
func (l *Locator) conclude(plan *lookup, asked []question) {
	doubted, second := false, unasked
	for _, q := range asked {
		code := plan.result(q.target)
		unhelpful := plan.answered && l.isUnhelpful(q, code)
		doubted = doubted || unhelpful
		if unhelpful && q.askTwice && second == unasked {
			second = l.payFare()
		}
		if unhelpful && q.askTwice && second == paid {
			q.askTwice = false
			l.enqueue(q)
		} else {
			q.done(code)
		}
	}
	if doubted {
		l.Pool.Doubt(plan.informant)
	}
}

func (l *Locator) isUnhelpful(q question, code int16) bool {
	if code != 0 || q.target.Route <= api.Controller {
		return code == inconclusive || isUnknown(code)
	}
	found, _ := l.resolve(q.target)
	return !l.Topology.Snapshot().Usable(found.ID) || q.deniedBy != nil && *q.deniedBy == found.ID
}

// negotiate gives req the newest version that every broker has.
func (l *Locator) negotiate(req kmsg.Request, oldest int16) {
	version := req.MaxVersion()
	for _, versions := range l.Topology.Snapshot().Versions() {
		if _, newest, ok := wire.Range(versions, req.Key()); ok {
			version = min(version, newest)
		}
	}
	req.SetVersion(max(version, oldest))
}

func (l *Locator) metadataRequest(asked []question) kmsg.Request {
	req := kmsg.NewPtrMetadataRequest()
	l.negotiate(req, 4) // Older versions would create the topics.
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
func (l *Locator) coordinatorRequest(asked []question) (kmsg.Request, []question) {
	req, first := kmsg.NewPtrFindCoordinatorRequest(), coordinatorKey(asked[0].target)
	req.CoordinatorType, req.CoordinatorKey = first.Type, first.Key
	l.negotiate(req, 0)
	if req.Version < 4 {
		return req, asked[:1]
	}
	for bytes := 0; len(req.CoordinatorKeys) < len(asked) && bytes < topology.MaxLookupBytes; {
		key := coordinatorKey(asked[len(req.CoordinatorKeys)].target)
		req.CoordinatorKeys, bytes = append(req.CoordinatorKeys, key.Key), bytes+key.Bytes()
	}
	return req, asked[:len(req.CoordinatorKeys)]
}

// lookup is the api.Plan of a request of our own.
type lookup struct {
	outline api.Outline
	request kmsg.Request

	answered     bool
	informant    int32
	topics       map[wire.Topic]*kmsg.MetadataResponseTopic
	coordinators map[string]int16
}

func (l *lookup) Outline() *api.Outline                 { return &l.outline }
func (l *lookup) AppendPart(m *buffer.Message, _ []int) { m.B = l.request.AppendTo(m.B) }
func (l *lookup) Fail(int, int16)                       {}
func (l *lookup) Merge() (api.Response, error)          { return l.request.ResponseKind(), nil }
func (l *lookup) Release()                              {}

func (l *lookup) Read(body wire.Body, broker int32, _ []int) (api.Answer, error) {
	resp, err := body.DecodeResponse()
	return api.Answer{Broker: broker, Request: l.request, Response: resp}, err
}

func (l *lookup) Take(answer api.Answer, _ []int) (time.Duration, error) {
	switch resp := answer.Response.(type) {
	case *kmsg.MetadataResponse:
		if resp.ErrorCode != 0 {
			return 0, kerr.ErrorForCode(resp.ErrorCode)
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
		l.coordinators = map[string]int16{}
		for _, c := range topology.Coordinators(l.request.(*kmsg.FindCoordinatorRequest), resp) {
			l.coordinators[c.Key] = c.ErrorCode
		}
	}
	l.answered, l.informant = true, answer.Broker
	millis, _ := answer.Response.(kmsg.ThrottleResponse).Throttle()
	return wire.Millis(millis), nil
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
	return inconclusive
}

func partitionCode(topic *kmsg.MetadataResponseTopic, partition int32) int16 {
	switch {
	case topic == nil, topic.ErrorCode == kerr.LeaderNotAvailable.Code:
		return inconclusive
	case topic.ErrorCode == kerr.InvalidTopicException.Code,
		topic.ErrorCode == 0 && (partition < 0 || int(partition) >= len(topic.Partitions)):
		return kerr.UnknownTopicOrPartition.Code
	}
	return topic.ErrorCode
}
