package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

var (
	errLoginTime  = &auth.Refusal{Reason: fmt.Sprint("the client has not logged in within ", transport.LoginTime)}
	errLoginBytes = &auth.Refusal{Reason: fmt.Sprintf("the client sent more than %d KiB without logging in", transport.LoginBytes>>10)}
)

// login is a session's gate, and the limits on a client that stands before it.
// They run from its connect to the first login's success, and from the handshake
// to the success of a later one.
type login struct {
	// gate belongs to the reader, which also uses it outside the lock.
	gate *auth.Gate

	// tokenWatcher is nil until a client with a token has written without acks.
	tokenWatcher *serial.Task

	watcher  *serial.Task
	deadline clock.Instant // It is zero once it is known that no login is due.
	begun    bool          // The client has begun one, whether or not it had to.
	waiting  bool          // The clock stands still, since it is the client that waits.
	bytes    int
}

// openLogin gives a new session its gate.
func (s *session) openLogin() {
	s.login = login{gate: s.proxy.logins.NewGate(), watcher: s.lock.NewTask(serial.Watching, s.watchLogin)}
	s.reader.Relent = s.settlePinEarly
	s.lock.Do(func() {
		s.startLoginClock()
		if s.login.gate.Shut() {
			s.reader.MaxBytes, s.reader.Ledger = min(s.reader.MaxBytes, transport.LoginBytes), s.proxy.options.Budgets.NewStranger()
		}
	})
}

func (s *session) startLoginClock() {
	if l := &s.login; l.deadline.IsZero() {
		l.deadline, l.bytes = s.lock.Now().Add(transport.LoginTime), 0
		l.watcher.RunAt(l.deadline)
	}
}

func (s *session) watchLogin() {
	switch l := &s.login; {
	case l.deadline.IsZero() || l.waiting || s.relay != nil:
	case s.lock.Now().Before(l.deadline):
		l.watcher.RunAt(l.deadline)
	case !s.handling && l.gate.PerhapsOver():
		s.pin() // The broker closes the lane if the login is not complete.
	case l.begun || s.proxy.logins.Required():
		s.cancel(errLoginTime)
	case len(s.proxy.topology.Snapshot().Versions()) == 0:
		l.watcher.RunAt(s.lock.Now().Add(time.Second)) // No broker has told yet.
	default:
		l.deadline = 0
	}
}

// tokenMargin is how long before its token ends a client should have renewed it.
const tokenMargin = 2 * time.Second

var errTokenEnds = errors.New("its token is about to end, and without acks it would not learn of the records that then reach no broker")

// watchToken has a client that writes without acks connect again, and so bring a new
// token, if it does not renew the old one.
func (s *session) watchToken() {
	l := &s.login
	if end := l.gate.TokenEnd(); l.tokenWatcher != nil || end.IsZero() || time.Until(end) < tokenMargin {
		return
	}
	l.tokenWatcher = s.lock.NewTask(serial.Watching, func() {
		end := l.gate.TokenEnd()
		switch left := time.Until(end); {
		case end.IsZero():
		case left > tokenMargin:
			l.tokenWatcher.RunAt(s.lock.Now().Add(left - tokenMargin))
		default:
			s.leave(errTokenEnds, 0)
		}
	})
	l.tokenWatcher.RunSoon()
}

// waitForBrokers runs f outside the lock, and does not count that time against the client's login.
func (s *session) waitForBrokers(f func()) {
	l, began := &s.login, s.lock.Now()
	l.waiting = true
	s.lock.Outside(f)
	l.waiting = false
	if !l.deadline.IsZero() {
		l.deadline = l.deadline.Add(s.lock.Now().Sub(began))
		l.watcher.RunAt(l.deadline)
	}
}

// meterLogin follows each frame, and sets what the client may send next.
func (s *session) meterLogin(frameBytes int) {
	l := &s.login
	if l.deadline.IsZero() {
		return
	}
	s.reader.MaxBytes = s.proxy.options.MaxFrameBytes
	l.bytes += frameBytes
	if l.gate.Shut() {
		s.reader.MaxBytes = min(s.reader.MaxBytes, max(transport.LoginBytes-l.bytes, 1))
	} else {
		l.deadline, l.begun, s.reader.Ledger = 0, false, &s.account.Requests
		l.watcher.Cancel()
	}
}

// blameLogin names the limit on logins where that is what a frame exceeded.
func (s *session) blameLogin(err error) error {
	if size, ok := errors.AsType[*buffer.SizeError](err); ok && int64(binary.BigEndian.Uint32(size.Prefix[:])) <= int64(s.proxy.options.MaxFrameBytes) {
		return errLoginBytes
	}
	return err
}

// loginRelay is the api.Sender of SASLHandshake and SASLAuthenticate. A refusal
// is both an answer and an error.
type loginRelay struct{ *session }

func (s loginRelay) Start(r *api.Request) (err error) {
	switch asked := r.Decoded.(type) {
	case *kmsg.SASLHandshakeRequest:
		s.startLoginClock()
		s.login.begun = true
		var resp *kmsg.SASLHandshakeResponse
		s.followOwner()
		as := s.loginClient()
		s.waitForBrokers(func() { resp, err = s.login.gate.Handshake(s.ctx, as, asked) })
		if resp != nil {
			r.Response = resp
			r.Done(resp.ErrorCode)
		}
	case *kmsg.SASLAuthenticateRequest:
		var resp *kmsg.SASLAuthenticateResponse
		resp, err = s.authenticate(asked)
		if resp != nil {
			r.Response = resp
			r.Done(resp.ErrorCode)
		}
	}
	return loginError(err)
}

// admitLoggedIn judges a request that is no part of a login.
func (s *session) admitLoggedIn(request wire.API) error {
	err := s.settlePin()
	if err != nil {
		return err
	}
	return s.login.gate.Admit(request)
}

// isBareLogin tells a SASL message that has no header. Behind a login that may be
// over, a request shows by the zero with which every API's key begins.
func (s *session) isBareLogin(frame *buffer.Frame) bool {
	body := frame.At(buffer.PrefixBytes)
	return s.login.gate.Bare() && (!s.login.gate.PerhapsOver() || len(body) == 0 || body[0] != 0)
}

// relayBareLogin answers a SASL message that has no header. Its only way to say
// no is a close.
func (s *session) relayBareLogin(frame *buffer.Frame) error {
	began := s.lock.Now()
	resp, err := s.authenticate(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: frame.Copy(buffer.PrefixBytes, frame.Len())})
	// A broker leaves out the empty answer that ends GSSAPI.
	if err != nil || len(resp.SASLAuthBytes) == 0 && s.login.gate.Mechanism() == auth.GSSAPI {
		return loginError(err)
	}
	s.observer.Request(observe.Request{API: kmsg.SASLAuthenticate.Name(), Broker: observe.NoBroker, Duration: s.lock.Now().Sub(began)})
	m := buffer.NewMessage()
	m.B = append(binary.BigEndian.AppendUint32(m.B, uint32(len(resp.SASLAuthBytes))), resp.SASLAuthBytes...)
	s.observer.Bytes(0, m.Len())
	s.lock.Send(s.writer, m)
	return nil
}

func (s *session) authenticate(req *kmsg.SASLAuthenticateRequest) (resp *kmsg.SASLAuthenticateResponse, err error) {
	s.waitForBrokers(func() { resp, err = s.login.gate.Authenticate(s.ctx, req) })
	if err == nil && s.login.gate.Over() {
		// The client must not hear of a success at the wrong broker, or it would
		// send records that nobody answers for.
		err = s.settlePin()
		if err != nil {
			return nil, err
		}
	}
	witness, taken := s.login.gate.TakeWitness()
	if taken {
		s.pool.Inherit(witness.Broker, witness.Conn, witness.Began, witness.Lifetime)
	}
	s.client.Principal = s.login.gate.User()
	s.observer.SetPrincipal(s.client.Principal)
	return resp, err
}

// loginError keeps a broker's close from being taken for the client's.
func loginError(err error) error {
	if err == nil || auth.IsRefusal(err) {
		return err
	}
	return errors.New(err.Error())
}

// ownLogin is how the topology logs in, or nil if Culvert has no identity.
func ownLogin(own *auth.Credential) func(context.Context, *wire.Conn) error {
	if own == nil {
		return nil
	}
	return func(ctx context.Context, conn *wire.Conn) error {
		_, err := own.Login(ctx, conn)
		return err
	}
}
