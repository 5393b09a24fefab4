package kafka

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

const (
	// A client's requests are read while those in progress weigh less than
	// maxWeight and hold less than maxRequestBytes. The weight stands for the size
	// of the answer, so many writes without one can wait for a dead leader.
	maxWeight        = 4096
	unansweredWeight = 1
	lightWeight      = 16
	heavyWeight      = 128
	clusterWeight    = 1024 // The answer may describe the whole cluster.
	maxRequestBytes  = 32 << 20
)

// answerQueue is the requests in progress.
type answerQueue struct {
	due           []queued                // These get an answer, in order of arrival.
	unanswered    map[*api.Request]queued // These get none.
	done          []*api.Request          // These have yet to be merged.
	weight, bytes int

	finished func(*api.Request)
	sender   *serial.Task
}

// queued is a request with what it counts for.
type queued struct {
	*api.Request
	weight, bytes int
}

func (s *session) openAnswers() {
	q := &s.answers
	q.sender = s.lock.NewTask(serial.Answering, s.answerDue)
	q.finished = func(r *api.Request) {
		q.done = append(q.done, r)
		q.sender.RunSoon()
	}
}

// enqueue gives a request that has started its place in line. One that could
// not start is forgotten.
func (s *session) enqueue(r *api.Request, startErr error) {
	if startErr != nil && !r.IsDone() {
		s.filters.Response(r)
		r.Release()
		return
	}
	q, entry := &s.answers, queued{Request: r, weight: heavyWeight, bytes: r.Frame.Len()}
	switch d := r.Descriptor; {
	case d.Light:
		entry.weight = lightWeight
	case d.Key == kmsg.Metadata.Int16(), d.Route == api.All:
		entry.weight = clusterWeight
	}
	if r.WantsAnswer() {
		q.due = append(q.due, entry)
	} else {
		if q.unanswered == nil {
			q.unanswered = map[*api.Request]queued{}
		}
		entry.weight = unansweredWeight
		q.unanswered[r] = entry
	}
	q.weight, q.bytes = q.weight+entry.weight, q.bytes+entry.bytes
}

// idle reports whether no request is in progress.
func (q *answerQueue) idle() bool { return q.weight == 0 }

// noneDue reports whether the client is owed no answer.
func (q *answerQueue) noneDue() bool { return len(q.due) == 0 }

// hasRoom reports whether another request may be read. The oldest always may.
func (s *session) hasRoom() bool {
	q := &s.answers
	return q.idle() || q.weight < maxWeight && q.bytes < maxRequestBytes && !s.reader.Ledger.Exhausted()
}

// answerDue takes the requests that are done through their last stages. Each is
// merged at once, which frees its records, and is written when its turn has come.
func (s *session) answerDue() {
	q := &s.answers
	for _, r := range q.done {
		s.merge(r)
		if !r.WantsAnswer() {
			s.filters.Response(r)
			s.report(r, 0)
			s.signalFailure(r)
			entry := q.unanswered[r]
			delete(q.unanswered, r)
			q.release(entry)
		}
	}
	n := 0
	for ; n < len(q.due) && q.due[n].IsDone(); n++ {
		r := q.due[n].Request
		s.filters.Response(r)
		s.report(r, s.write(r))
		q.release(q.due[n])
	}
	for _, r := range q.done {
		r.AnswerMemory.Park() // If it still has any, it waits for earlier answers.
	}
	q.due, q.done = slices.Delete(q.due, 0, n), slices.Delete(q.done, 0, len(q.done))
	if n > 0 && len(q.due) > 0 && (s.ctx.Err() != nil || s.writer.Err() != nil) {
		s.engine.ClientGone()
	}
	if s.phase != serving {
		s.departure.task.RunSoon()
	}
}

func (q *answerQueue) release(entry queued) {
	q.weight, q.bytes = q.weight-entry.weight, q.bytes-entry.bytes
	entry.Release()
}

func (s *session) merge(r *api.Request) {
	if r.Plan == nil {
		return
	}
	var err error
	r.Response, err = r.Plan.Merge()
	if err != nil {
		r.Response, r.Unanswerable = nil, fmt.Errorf("%v: %w", r.API, err)
	}
}

func (s *session) report(r *api.Request, answerBytes int) {
	report := observe.Request{API: r.Name(), Version: r.Version, Broker: r.Broker, Duration: s.lock.Now().Sub(r.Arrived), Code: r.Code, Detail: r.Detail}
	if r.Code != 0 {
		report.Topic = s.proxy.topology.TopicName(r.FailedTopic())
	}
	if d := r.Detail; d != nil {
		d.BytesOut = answerBytes
		switch {
		case r.Silence != nil:
			d.Unanswered = "silence"
		case answerBytes == 0 && r.WantsAnswer():
			d.Unanswered = "closed"
		}
	}
	s.observer.Request(report)
}

// write returns the size of the answer, or zero if the connection is closed.
func (s *session) write(r *api.Request) int {
	if r.Unanswerable != nil {
		s.cancel(r.Unanswerable)
	}
	if s.ctx.Err() != nil {
		return 0
	}
	m := r.Message
	r.Message = nil
	if m == nil {
		s.askForPause(r)
		throttleResponse(r)
		m = wire.NewResponse(r.API, r.Correlation)
		m.B = r.Response.AppendTo(slices.Grow(m.B, r.AnswerMemory.Bytes()/(wire.Swell-1)))
	}
	wire.Seal(m)
	size := m.Len()
	s.observer.Bytes(0, size)
	s.throttleAnswer(r, m)
	s.chargeAnswer(r, m)
	s.lock.Send(s.writer, m)
	return size
}
