package kafka

import (
	"slices"
	"time"

	"culvert/internal/buffer"
	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/fetch"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
)

// This file charges a connection for its requests and answers. The readers
// charge for frames, and packages fetch and share for what they keep.

const (
	// These estimate what a request takes beside its frame: by itself, for each
	// entry of its lists, and for each byte that is decoded and encoded again.
	requestCost      = 1 << 10
	entryCost        = 256
	routedEntryCost  = 1280 // The entry finds its own way to a broker.
	producedCost     = 832
	decodedByteCost  = 3
	writtenBytesCost = 256 // An answer takes so much beside its bytes.

	// maxUnreadBytes of answers may wait for the client before we stop reading.
	maxUnreadBytes = 1 << 20
	// followEvery is how often a borrower looks which broker it waits for.
	followEvery = 250 * time.Millisecond
)

// borrowing is what a connection knows about the memory that it ties up.
type borrowing struct {
	follower, watcher *serial.Task
	upcoming          int32 // The frame that is being read is for this broker.

	written   int64         // The client had taken so much at its latest progress,
	writtenAt clock.Instant // which was then. It is zero while nothing is unread.
}

func (s *session) openBorrowing() *borrowing {
	if s.borrowing == nil {
		s.borrowing = &borrowing{
			follower: s.lock.NewTask(serial.Watching, s.followBroker), watcher: s.lock.NewTask(serial.Watching, s.watchUnread),
			upcoming: topology.NoBroker,
		}
	}
	return s.borrowing
}

// charge counts a request's entries, and waits until there is memory to decode and route them.
func (s *session) charge(r *api.Request) error {
	if !r.Descriptor.Scanned && r.Frame.Len() > buffer.SmallFrameBytes {
		s.lock.Lengthy() // Even to count them takes long.
	}
	entries, err := r.CountRequest()
	if err != nil {
		return badInput{err}
	}
	ledger, cost := s.reader.Ledger, s.costOf(r, entries)
	if cost <= buffer.SmallFrameBytes || ledger.HasRoom(&r.Memory, cost) {
		ledger.Charge(&r.Memory, cost)
		return nil
	}
	s.hurryPolls(0)
	r.Frame.Memory().Park()
	defer r.Frame.Memory().Unpark()
	s.lock.Outside(func() { err = ledger.Reserve(s.ctx, &r.Memory, cost) })
	return err
}

// takeTurnFor comes before the work on a request, which may be lengthy.
func (s *session) takeTurnFor(r *api.Request) {
	if r.IsWide() {
		s.lock.Lengthy()
	}
}

func (s *session) costOf(r *api.Request, entries int) int {
	switch d, decoded := r.Descriptor, decodedByteCost*min(r.Frame.Len(), wire.MaxDecodedBytes); {
	case d.Service == api.Fetching:
		return requestCost + max(r.Frame.Len()+entries*fetch.SlotBytes-s.fetcher.Kept(), 0)
	case d.Scanned:
		return requestCost + entries*producedCost
	case d.Split != "", d.Service == api.Sharing:
		return requestCost + decoded + entries*routedEntryCost
	default:
		return requestCost + decoded + entries*entryCost
	}
}

// chargeAnswer makes m pay for itself until the client has taken it. It uses what
// was granted for the brokers' answers or for the request, since it cannot wait for more.
func (s *session) chargeAnswer(r *api.Request, m *buffer.Message) {
	cost := len(m.B) + writtenBytesCost
	if r.AnswerMemory.Bytes() < cost && r.Memory.Bytes() >= cost {
		m.Memory.Take(&r.Memory)
		m.Memory.Shrink(cost)
	} else {
		m.Memory.Take(&r.AnswerMemory)
		s.account.Responses.Resize(&m.Memory, cost)
	}
	if cap(m.B) > 2*cost && s.account.Responses.Scarce() {
		m.B = slices.Clone(m.B) // A pooled buffer may be far larger than what is paid for.
	}
	if s.account.Responses.Borrows() || s.account.Requests.Borrows() {
		s.openBorrowing().watcher.RunAt(s.lock.Now().Add(time.Second))
	}
}

// awaitReading waits until the client has taken enough of its answers to be
// given more. It runs outside the lock.
func (s *session) awaitReading() {
	s.reader.WaitBelow(s.writer, s.unreadAllowed()) // If writing has failed, the requests that did arrive are still read.
}

func (s *session) unreadAllowed() int {
	if s.account.Responses.Exhausted() || s.account.Requests.Exhausted() {
		return 0
	}
	return maxUnreadBytes
}

// watchUnread closes a client that sits on memory which others are waiting for.
func (s *session) watchUnread() {
	b, now, written := s.borrowing, s.lock.Now(), s.writer.Written()
	switch stuckFor := now.Sub(b.writtenAt); {
	case s.writer.Pending() == 0:
		b.writtenAt = 0
		return
	case b.writtenAt.IsZero(), written-b.written >= memory.ProgressBytes:
		b.written, b.writtenAt = written, now
	case s.account.Responses.Hoards(stuckFor), s.account.Requests.Hoards(stuckFor):
		s.cancel(memory.ErrHoarding)
	}
	b.watcher.RunAt(now.Add(time.Second))
}

// previewFrame notes which broker a large request is for, before the rest of it is
// read. A throttle is waited out here, while the request holds next to nothing.
func (s *session) previewFrame(start *buffer.Frame) {
	first, isProduce := wire.FirstPartition(start)
	s.lock.EnterFrom(s.reader)
	defer s.lock.Leave()
	s.awaitThrottle()
	if leader, known := s.proxy.topology.Leader(first); isProduce && known {
		s.openBorrowing().upcoming = leader.ID
	}
	s.followBroker()
}

// noteTaken follows each frame.
func (s *session) noteTaken() {
	if s.borrowing != nil && s.borrowing.upcoming != topology.NoBroker || s.account.Requests.Borrows() {
		s.openBorrowing().upcoming = topology.NoBroker
		s.followBroker()
	}
}

// followBroker tells the budget which broker the connection's requests wait for:
// that of the oldest, or else of the one that is being read.
func (s *session) followBroker() {
	b := s.openBorrowing()
	id, waits := s.engine.Awaited()
	if s.relay != nil {
		id, waits = s.relay.Awaited()
	}
	if !waits {
		id = b.upcoming
	}
	address := ""
	if broker := s.proxy.topology.Snapshot().Broker(id); broker != nil {
		address = broker.Address
	}
	s.account.Requests.WaitsFor(address)
	if waits {
		b.follower.RunAt(s.lock.Now().Add(followEvery))
	}
}
