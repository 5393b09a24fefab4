package api

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// Part is something that a request names: a partition, a topic, a group, or none
// of those. Filters judge a request by its parts.
type Part struct {
	// The Partition is -1 for a part that is none.
	wire.TopicPartition
	Group, Transaction string
}

var noPart = Part{TopicPartition: wire.TopicPartition{Partition: -1}}

// TargetOf returns the part's leader or coordinator, if the API goes there.
func (d *Descriptor) TargetOf(p Part) (Target, bool) {
	switch d.Route {
	case Leader:
		return Target{Route: Leader, TopicPartition: p.TopicPartition}, p.Partition >= 0
	case Group:
		return Target{Route: Group, Key: p.Group}, p.Group != ""
	case Transaction:
		return Target{Route: Transaction, Key: p.Transaction}, p.Transaction != ""
	default:
		return Target{}, false
	}
}

// PartsOf returns the parts of a decoded request. There is at least one.
func PartsOf(req kmsg.Request) []Part {
	return partsWithin(fields(req), "", noPart)
}

func partsWithin(v reflect.Value, name string, outer Part) []Part {
	parts := appendParts(nil, v, name, outer)
	if len(parts) == 0 {
		parts = append(parts, outer)
	}
	return parts
}

// appendParts appends the innermost parts that v names. kmsg calls the same
// thing by the same few names in every API, so one walk serves them all.
func appendParts(parts []Part, v reflect.Value, name string, outer Part) []Part {
	v, before := reflect.Indirect(v), len(parts)
	own := outer.with(v, name)
	if v.Kind() == reflect.Struct {
		for f, inner := range v.Fields() {
			switch {
			case !f.IsExported() || isIncidental(v, f.Name):
			case inner.Kind() == reflect.Slice && inner.Type().Elem().Kind() != reflect.Uint8:
				for _, element := range inner.Seq2() {
					parts = appendParts(parts, element, f.Name, own)
				}
			case reflect.Indirect(inner).Kind() == reflect.Struct:
				parts = appendParts(parts, inner, f.Name, own)
			}
		}
	}
	if len(parts) == before && own != outer {
		parts = append(parts, own)
	}
	return parts
}

// isIncidental tells a field that names what the request is not about: what a
// member has already, what it gives up, or the keys of another kind of coordinator.
func isIncidental(parent reflect.Value, field string) bool {
	switch req := parent.Addr().Interface().(type) {
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return field == "Topics"
	case *kmsg.FindCoordinatorRequest:
		return req.CoordinatorType != 0
	default:
		return field == "ForgottenTopicsData" || field == "Cursor"
	}
}

// with adds what v itself names, leaving out its lists. Name is that of its field.
func (p Part) with(v reflect.Value, name string) Part {
	v = reflect.Indirect(v)
	if v.Kind() != reflect.Struct {
		return p.withScalar(v, name)
	}
	for f, inner := range v.Fields() {
		if f.IsExported() && !isIncidental(v, f.Name) {
			p = p.withScalar(reflect.Indirect(inner), f.Name)
		}
	}
	if kind := v.FieldByName("ResourceType"); kind.IsValid() {
		switch kind.Interface() {
		case kmsg.ConfigResourceTypeTopic:
			p = p.withScalar(v.FieldByName("ResourceName"), "Topic")
		case kmsg.ConfigResourceTypeGroupConfig:
			p = p.withScalar(v.FieldByName("ResourceName"), "Group")
		}
	}
	return p
}

func (p Part) withScalar(v reflect.Value, name string) Part {
	switch kind := v.Kind(); {
	case kind == reflect.String && v.Len() > 0:
		switch name {
		case "Topic", "Topics", "TopicNames", "SubscribedTopicNames", "SourceTopics", "RepartitionSinkTopics":
			p.Topic.Name = v.String()
		case "Group", "Groups", "GroupID", "GroupIDs", "CoordinatorKey", "CoordinatorKeys":
			p.Group = v.String()
		case "TransactionalID", "TransactionalIDs":
			p.Transaction = v.String()
		}
	case kind == reflect.Array && name == "TopicID":
		p.Topic.ID = v.Interface().([16]byte)
	case kind == reflect.Int32 && (name == "Partition" || name == "Partitions") && p.Topic != wire.Topic{}:
		p.Partition = int32(v.Int())
	}
	return p
}

// Withhold keeps from the brokers each entry of a decoded request that has a part
// which judge refuses. Where that leaves nothing, or the API answers only as a
// whole, it returns the failure of the whole. Otherwise it edits the request, and
// returns the function that adds the refusals to the answer.
func (r *Request) Withhold(judge func(Part) Failure) (whole Failure, complete func(kmsg.Response)) {
	firstFailure := func(parts []Part) (f Failure) {
		for i := 0; i < len(parts) && f.Code == 0; i++ {
			f = judge(parts[i])
		}
		return f
	}
	l := r.Descriptor.layout.of(r.Version)
	entries := l.entries(r.Decoded, asked)
	if len(entries) == 0 {
		return firstFailure(r.Parts), nil
	}
	var kept, refused []entry
	response := fields(r.Decoded.ResponseKind()).Type()
	for _, e := range entries {
		f := firstFailure(l.partsOf(r.Decoded, e))
		if f.Code == 0 {
			kept = append(kept, e)
			continue
		}
		refused, whole = append(refused, l.fail(response, e, f)), f
	}
	if len(refused) == 0 || len(kept) == 0 {
		return whole, nil
	}
	l.fill(fields(r.Decoded), asked, 0, kept)
	return Failure{}, func(resp kmsg.Response) {
		l.fill(fields(resp), answered, 0, append(l.entries(resp, answered), refused...))
	}
}

func (l *layout) partsOf(req kmsg.Request, e entry) []Part {
	outer, last := noPart.with(fields(req), ""), len(e)-1
	if isIncidental(fields(req), l.lists[0].names[asked]) {
		return []Part{outer}
	}
	for depth, element := range e[:last] {
		outer = outer.with(element, l.lists[depth].names[asked])
	}
	return partsWithin(e.leaf(), l.lists[last].names[asked], outer)
}

// FailedTopic returns the topic that Code is about, if it is about one.
func (r *Request) FailedTopic() wire.Topic {
	if resp, decoded := r.Response.(kmsg.Response); decoded && r.Code != 0 {
		return topicWithCode(fields(resp), noPart, r.Code)
	}
	return r.Topic
}

func topicWithCode(v reflect.Value, outer Part, code int16) (topic wire.Topic) {
	own := outer.with(v, "")
	if errorCode(v) == code {
		return own.Topic
	}
	for _, list := range v.Fields() {
		if list.Kind() != reflect.Slice || list.Type().Elem().Kind() != reflect.Struct {
			continue
		}
		for i := 0; i < list.Len() && topic == (wire.Topic{}); i++ {
			topic = topicWithCode(list.Index(i), own, code)
		}
	}
	return topic
}
