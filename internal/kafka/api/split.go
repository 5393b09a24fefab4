package api

import (
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/wire"
)

// splitPlan sends each entry of a request to its own broker, and merges the
// answers in the order of the request. Entries with one target form one item.
type splitPlan struct {
	call
	subjects []subject
	index    map[string]int // of subjects, by identity
	byItem   [][]int        // indexes of subjects
}

// subject is a partition, a group or a resource that a request names. It has
// several entries when the request repeats it, which is for the broker to judge.
type subject struct {
	item    int // -1 when it was refused
	entries [2][]entry
}

// add takes the first of some entries, which needs no memory unless the subject has one already.
func (s *subject) add(to side, from []entry) {
	if s.entries[to] == nil {
		s.entries[to] = from[:1:1]
	} else {
		s.entries[to] = append(s.entries[to], from[0])
	}
}

func planSplit(c call, judge func(entry any) (Target, Failure)) Plan {
	entries := c.layout.entries(c.request, asked)
	if len(entries) == 0 {
		return planWhole(c, c.target())
	}
	p := &splitPlan{call: c, index: make(map[string]int, len(entries)), subjects: make([]subject, 0, len(entries))}
	targets, refusals := make([]Target, 0, len(entries)), map[int]Failure{}
	var id []byte
	for at, e := range entries {
		id = p.layout.appendIdentity(id[:0], e)
		i, known := p.index[string(id)]
		if !known {
			i = len(p.subjects)
			p.index[string(id)], p.subjects = i, append(p.subjects, subject{item: -1})
			targets = append(targets, Target{})
		}
		p.subjects[i].add(asked, entries[at:])
		if judge == nil {
			targets[i] = p.targetOf(e)
			continue
		}
		var refusal Failure
		targets[i], refusal = judge(e.leaf().Addr().Interface())
		if refusal.Code != 0 {
			refusals[i] = refusal
		}
	}
	items := make(map[Target]int, len(targets))
	p.outline.Items, p.byItem = make([]Item, 0, len(targets)), make([][]int, 0, len(targets))
	firsts := make([]int, len(targets)) // Each item's first subject lies here, and most have no other.
	for i, to := range targets {
		if refusal, refused := refusals[i]; refused {
			p.fail(i, refusal)
			continue
		}
		item, known := items[to]
		if !known {
			item = len(items)
			items[to], p.byItem = item, append(p.byItem, firsts[item:item:item+1])
			p.addItem(to)
		}
		p.subjects[i].item, p.byItem[item] = item, append(p.byItem[item], i)
	}
	if len(items) == 1 && len(refusals) == 0 {
		return planWhole(c, targets[0])
	}
	return p
}

func (p *splitPlan) targetOf(e entry) Target {
	to, last := Target{Route: p.rules.Route}, len(e)-1
	name := func(depth int) reflect.Value { return field(e[depth], p.layout.lists[depth].identity[0]) }
	if to.Route == Leader {
		to.Topic.Name, to.Partition = name(last-1).String(), int32(name(last).Int())
	} else {
		to.Key = name(0).String()
	}
	return to
}

// part returns the request for some of the items.
func (p *splitPlan) part(items []int) kmsg.Request {
	subjects := make([]int, 0, len(items))
	for _, item := range items {
		subjects = append(subjects, p.byItem[item]...)
	}
	slices.Sort(subjects)
	entries := make([]entry, 0, len(subjects))
	for _, i := range subjects {
		entries = append(entries, p.subjects[i].entries[asked]...)
	}
	part := kmsg.RequestForKey(p.request.Key())
	fields(part).Set(fields(p.request))
	p.layout.fill(fields(part), asked, 0, entries)
	return part
}

func (p *splitPlan) AppendPart(m *buffer.Message, items []int) { p.appendPart(m, p.part(items), items) }

func (p *splitPlan) Read(body wire.Body, broker int32, items []int) (Answer, error) {
	answer, err := p.call.Read(body, broker, items)
	if p.rules.Route == Named { // No other answer is presented by what its part has asked.
		answer.Request = p.part(items)
	}
	return answer, err
}

func (p *splitPlan) Take(answer Answer, items []int) (time.Duration, error) {
	for _, item := range items {
		p.outline.Items[item].Code = 0
		for _, i := range p.byItem[item] {
			p.subjects[i].entries[answered] = nil
		}
	}
	entries := p.layout.entries(answer.Response, answered)
	var id []byte
	for at, e := range entries {
		id = p.layout.appendIdentity(id[:0], e)
		i, known := p.index[string(id)]
		s := &p.subjects[i]
		if _, sent := slices.BinarySearch(items, s.item); known && sent {
			s.add(answered, entries[at:])
			p.outline.Items[s.item].noteCodes(e)
		}
	}
	return p.noteThrottle(answer.Response), nil
}

func (p *splitPlan) Fail(item int, code int16) {
	for _, i := range p.byItem[item] {
		p.fail(i, Failure{Code: code})
	}
}

func (p *splitPlan) fail(i int, f Failure) {
	s, response := &p.subjects[i], fields(p.request.ResponseKind()).Type()
	s.entries[answered] = nil
	for _, e := range s.entries[asked] {
		s.entries[answered] = append(s.entries[answered], p.layout.fail(response, e, f))
	}
}

func (p *splitPlan) Merge() (Response, error) {
	entries := make([]entry, 0, len(p.subjects))
	for _, s := range p.subjects {
		entries = append(entries, s.entries[answered]...)
	}
	resp := p.request.ResponseKind()
	p.layout.fill(fields(resp), answered, 0, entries)
	return p.throttled(resp), nil
}

func (p *splitPlan) Release() { p.request, p.subjects, p.index = nil, nil, nil }
