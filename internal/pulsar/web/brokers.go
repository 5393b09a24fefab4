package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"culvert/internal/extra"
	"culvert/internal/pulsar/target"
	"culvert/internal/transport"
)

const (
	maxRedirects = 20
	// brokerIdleTimeout ends an unused connection before a broker does, at 30 s.
	brokerIdleTimeout = 20 * time.Second
	maxIdlePerBroker  = 32
	// slowAnswer is how long a seed may take before later requests start at the next.
	slowAnswer = 3 * time.Second
	// headStart is how long it may take over a question before the next is asked beside it.
	headStart      = time.Second
	maxAnswerBytes = 64 << 10
)

// brokerError is the loss of a broker, or the failure to reach one.
type brokerError struct {
	broker string
	err    error
}

func (e *brokerError) Error() string { return fmt.Sprintf("broker %s: %v", e.broker, e.err) }
func (e *brokerError) Unwrap() error { return e.err }

// dialError means that nothing has been sent.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

// brokers sends requests to the brokers' web services.
type brokers struct {
	seeds     []*url.URL
	allowed   target.Rules
	extra     *extra.Budget
	patience  time.Duration
	transport *http.Transport
	// preferred is the seed that requests start at. It moves on when that one fails or is slow.
	preferred atomic.Int32
	// filed counts the bytes of all bodies that are kept in files for a redirect.
	filed atomic.Int64
}

func newBrokers(options Options) *brokers {
	b := &brokers{seeds: options.Brokers, allowed: options.Allowed, extra: options.Extra, patience: options.Stall}
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		ctx, err := b.permit(ctx, address)
		if err != nil {
			return nil, err
		}
		conn, err := options.Dial(ctx, address)
		if err != nil {
			return nil, dialError{err}
		}
		return &tappedConn{Conn: conn}, nil
	}
	b.transport = &http.Transport{
		DialContext: dial, DialTLSContext: dial, DisableCompression: true, ResponseHeaderTimeout: options.Stall,
		IdleConnTimeout: brokerIdleTimeout, MaxIdleConnsPerHost: maxIdlePerBroker, ExpectContinueTimeout: time.Second,
	}
	return b
}

// permit returns a context under which a dial reaches only what is allowed.
func (b *brokers) permit(ctx context.Context, hostPort string) (context.Context, error) {
	if slices.ContainsFunc(b.seeds, func(seed *url.URL) bool { return seed.Host == hostPort }) {
		return ctx, nil
	}
	address, err := target.Parse(hostPort)
	if err != nil {
		return nil, err
	}
	approve, err := b.allowed.Check(address)
	return transport.WithAddressCheck(ctx, approve), err
}

// send returns the answer of the broker that a request is for. body is nil if it has none.
func (b *brokers) send(request *http.Request, body *spool) (*http.Response, error) {
	response, err := b.persist(request.Context(), func() (*http.Response, error) { return b.start(request, body) })
	for range maxRedirects {
		if err != nil || response.StatusCode != http.StatusTemporaryRedirect && response.StatusCode != http.StatusPermanentRedirect {
			return response, err
		}
		response, err = b.follow(response, request, body)
	}
	if err == nil {
		discard(response)
		err = fmt.Errorf("the brokers redirected a request %d times", maxRedirects)
	}
	return nil, err
}

// persist tries again when the dialer's own time runs out, since a client would
// still be waiting for a broker that has paused in its TLS handshake.
func (b *brokers) persist(ctx context.Context, try func() (*http.Response, error)) (*http.Response, error) {
	for start := time.Now(); ; {
		response, err := try()
		unsent, _ := errors.AsType[dialError](err)
		timedOut := errors.Is(unsent.error, context.DeadlineExceeded) || errors.Is(unsent.error, os.ErrDeadlineExceeded)
		if !timedOut || ctx.Err() != nil || time.Since(start) >= b.patience {
			return response, err
		}
		granted := b.extra.Spend()
		if !granted {
			return nil, err
		}
	}
}

// start tries the seeds in turn, as long as that cannot make a change twice.
func (b *brokers) start(request *http.Request, body *spool) (response *http.Response, err error) {
	if isQuestion(request) {
		return b.race(request)
	}
	b.extra.Earn()
	first := int(b.preferred.Load())
	for i := range b.seeds {
		if i > 0 {
			granted := b.extra.Spend()
			if !granted {
				break
			}
		}
		n := (first + i) % len(b.seeds)
		to := *request.URL
		to.Scheme, to.Host = b.seeds[n].Scheme, b.seeds[n].Host
		moveOn := func() { b.preferred.CompareAndSwap(int32(n), int32((n+1)%len(b.seeds))) }
		slow := time.AfterFunc(slowAnswer, moveOn)
		response, err = b.attempt(request, &to, body)
		slow.Stop()
		if err == nil {
			return response, nil
		}
		moveOn()
		_, unsent := errors.AsType[dialError](err)
		if request.Context().Err() != nil || !unsent && request.Method != http.MethodGet && request.Method != http.MethodHead {
			break
		}
	}
	return nil, err
}

// race asks the next seed too when one is slow, since a client waits for the answer before it can work.
func (b *brokers) race(request *http.Request) (*http.Response, error) {
	first := int(b.preferred.Load())
	seeds := slices.Concat(b.seeds[first:], b.seeds[:first])
	response, err := extra.Race(request.Context(), b.extra, seeds, headStart, func(ctx context.Context, seed *url.URL) (*http.Response, error) {
		to := *request.URL
		to.Scheme, to.Host = seed.Scheme, seed.Host
		response, err := b.attempt(request.WithContext(ctx), &to, nil)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswerBytes))
		response.Body = io.NopCloser(bytes.NewReader(body)) // The answer has to outlive its attempt.
		return response, err
	}, func(*http.Response) {})
	if err == nil {
		b.preferred.Store(int32(slices.IndexFunc(b.seeds, func(seed *url.URL) bool { return seed.Host == response.Request.URL.Host })))
	}
	return response, err
}

func (b *brokers) follow(redirect *http.Response, request *http.Request, body *spool) (*http.Response, error) {
	discard(redirect)
	to, err := redirect.Location()
	if err != nil {
		return nil, fmt.Errorf("a broker's redirect: %w", err)
	}
	if to.Scheme != redirect.Request.URL.Scheme {
		return nil, fmt.Errorf("a broker redirects from %s to %s://%s", redirect.Request.URL.Scheme, to.Scheme, to.Host)
	}
	to.Host = net.JoinHostPort(to.Hostname(), cmp.Or(to.Port(), usualPort(to.Scheme == "https")))
	return b.persist(request.Context(), func() (*http.Response, error) { return b.attempt(request, to, body) })
}

// discard reads a short body to its end, so that its connection can be used again.
func discard(response *http.Response) {
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10)
	_ = response.Body.Close()
}

func usualPort(tls bool) string {
	if tls {
		return "443"
	}
	return "80"
}

func (b *brokers) attempt(request *http.Request, to *url.URL, body *spool) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL, request.Host = to, ""
	if body != nil {
		var err error
		request.Body, err = body.open()
		if err != nil {
			return nil, err
		}
		request.GetBody = body.open
	}
	response, err := roundTripSpelled(b.transport, request)
	switch {
	case errors.Is(err, target.ErrForbidden):
		return nil, fmt.Errorf("a broker redirects to %s: %w", to.Host, err)
	case err != nil:
		return nil, &brokerError{to.Host, err}
	}
	return response, nil
}
