package kafka

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
	"culvert/internal/observe"
)

const (
	// A client's requests are read while those in progress weigh less than
	// maxWeight and hold less than maxRequestBytes. A Produce weighs one, since
	// some clients send one per partition, and anything else heavyWeight, since
	// its answer can be large.
	maxWeight       = 256
	heavyWeight     = 8
	maxRequestBytes = 32 << 20
	// maxUnreadBytes of answers may wait for the client before we stop reading.
	maxUnreadBytes = 1 << 20
)

// answerQueue is the requests in progress.
type answerQueue struct {
	due           []*exchange // those that get an answer, in order of arrival
	unanswered    []*exchange // those that get none and are done
	weight, bytes int         // of all of them

	sender, watcher *serial.Task
	written         int64     // what the client had taken when it was last looked at
	writtenAt       time.Time // when that was first seen
}

// exchange is one request on its way to an answer.
type exchange struct {
	session       *session
	api           wire.API
	correlation   int32
	arrived       time.Time
	weight, bytes int
	wantsAnswer   bool

	call     route.Call      // without a Plan unless the engine has the request
	response *buffer.Message // nil for a call until its turn comes
	code     int16
	done     bool
}

func (s *session) begin(req wire.Request, wantsAnswer bool) *exchange {
	x := &exchange{
		session: s, api: req.API, correlation: req.Correlation, arrived: s.lock.Now(),
		weight: heavyWeight, bytes: req.Frame.Len(), wantsAnswer: wantsAnswer,
	}
	if x.call.Broker = observe.NoBroker; req.Key == kmsg.Produce.Int16() {
		x.weight = 1
	}
	s.answers.weight += x.weight
	s.answers.bytes += x.bytes
	if wantsAnswer {
		s.answers.due = append(s.answers.due, x)
	}
	return x
}

// idle reports whether no request is in progress.
func (s *session) idle() bool { return s.answers.weight == 0 }

// hasRoom reports whether another request may be read. The oldest always may.
func (s *session) hasRoom() bool {
	return s.idle() || s.answers.weight < maxWeight && s.answers.bytes < maxRequestBytes && !s.reader.Ledger.Exhausted()
}

func (x *exchange) routed() { x.answered(x.call.Code()) }

func (x *exchange) answered(code int16) {
	x.code, x.done = code, true
	if !x.wantsAnswer {
		x.session.answers.unanswered = append(x.session.answers.unanswered, x)
	}
	x.session.answers.sender.Soon()
}

// abort takes back the latest request, which turned out to be malformed.
func (x *exchange) abort() {
	q := &x.session.answers
	q.due = q.due[:len(q.due)-1]
	x.response.Release()
	x.end()
}

func (x *exchange) end() {
	s := x.session
	s.answers.weight -= x.weight
	s.answers.bytes -= x.bytes
	s.observer.Request(observe.Request{
		API: x.api.Name(), Version: x.api.Version, Broker: x.call.Broker, Duration: s.lock.Now().Sub(x.arrived), Code: x.code,
	})
	if x.call.Plan != nil {
		s.engine.Release(&x.call)
	}
}

// sendAnswers writes the answers whose turn has come.
func (s *session) sendAnswers() {
	q := &s.answers
	for _, x := range q.unanswered {
		x.end()
	}
	q.unanswered = slices.Delete(q.unanswered, 0, len(q.unanswered))
	n := 0
	for ; n < len(q.due) && q.due[n].done; n++ {
		s.send(q.due[n])
		q.due[n].end()
	}
	q.due = slices.Delete(q.due, 0, n)
}

func (s *session) send(x *exchange) {
	m := x.response
	if m == nil {
		m = wire.NewResponse(x.api, x.correlation)
		if err := x.call.Plan.Answer(m); err != nil {
			s.close(fmt.Errorf("%v: %w", x.api, err))
		}
	}
	if s.ctx.Err() != nil {
		m.Release()
		return
	}
	wire.Seal(m)
	s.observer.Bytes(0, m.Len())
	if m.Len() > buffer.SmallFrameBytes {
		s.answers.watcher.By(s.lock.Now().Add(time.Second))
	}
	s.lock.Send(s.writer, m)
}

// watchUnread closes a client that sits on memory which others are waiting for.
func (s *session) watchUnread() {
	q, now := &s.answers, s.lock.Now()
	if s.writer.Pending() == 0 {
		return
	}
	if written := s.writer.Written(); written != q.written {
		q.written, q.writtenAt = written, now
	} else if s.account.Responses.Hoards(now.Sub(q.writtenAt)) {
		s.close(memory.ErrHoarding)
	}
	q.watcher.By(now.Add(time.Second))
}
