package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"culvert/internal/buffer"
)

const (
	// certificateNotice is how long before its end a certificate is remarked on.
	certificateNotice = 14 * 24 * time.Hour
	// loginPatience is the least that a login gets at a broker that has answered
	// before. Kafka may delay a refusal on purpose, and a token's issuer may be slow.
	loginPatience = 30 * time.Second
	// tlsAlert is the first byte of a TLS listener's answer to plaintext.
	tlsAlert = 0x15
)

// examination is the walk through one address. One goroutine owns it.
type examination struct {
	Broker
	survey *survey
	conn   net.Conn
	notes  []string
	// leftToClients is set if the examination ended at a login that clients bring.
	leftToClients *clientsLogIn
}

// diagnosis is a failure whose cause is known.
type diagnosis struct{ problem, fix string }

func (d *diagnosis) Error() string { return d.problem }

// step runs one check under the timeout and records it. It does nothing once an
// earlier step has ended the examination.
func (e *examination) step(ctx context.Context, name string, check func(context.Context) (detail string, err error)) {
	if e.ended() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, e.timeout(name))
	defer cancel()
	if conn := e.conn; conn != nil {
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	}
	start := time.Now()
	detail, err := check(ctx)
	result := Step{Name: name, Outcome: Passed, Detail: detail, Seconds: time.Since(start).Round(time.Microsecond).Seconds()}
	if stop, ok := errors.AsType[*clientsLogIn](err); ok {
		e.leftToClients = stop
		result.Outcome, result.Detail = Skipped, err.Error()
	} else if err != nil {
		deadline, _ := ctx.Deadline()
		cause := e.diagnose(name, err, !time.Now().Before(deadline))
		e.Problem, e.Fix = cause.problem, cause.fix
		result.Outcome, result.Detail = Failed, err.Error()
	}
	e.Steps = append(e.Steps, result)
}

func (e *examination) timeout(step string) time.Duration {
	if step == stepLogin && e.passed(stepVersions) {
		return max(e.survey.Timeout, loginPatience)
	}
	return e.survey.Timeout
}

func (e *examination) skip(name, why string) {
	if !e.ended() {
		e.Steps = append(e.Steps, Step{Name: name, Outcome: Skipped, Detail: why})
	}
}

func (e *examination) passed(name string) bool {
	return slices.ContainsFunc(e.Steps, func(s Step) bool { return s.Name == name && s.Outcome == Passed })
}

func (e *examination) ended() bool { return e.failed() || e.leftToClients != nil }

// reach takes the steps that come before the broker's own protocol.
func (e *examination) reach(ctx context.Context) {
	dialer := &e.survey.Dialer
	target := dialer.Target(e.Address)
	if target != e.Address {
		e.MappedTo = target
	}
	host, _, _ := net.SplitHostPort(target)
	_, notIP := netip.ParseAddr(host)
	switch {
	case notIP == nil:
		e.skip(stepDNS, "an IP address")
	case dialer.Proxy != nil:
		e.skip(stepDNS, "the proxy resolves names")
	default:
		e.step(ctx, stepDNS, func(ctx context.Context) (string, error) {
			addresses, err := net.DefaultResolver.LookupHost(ctx, host)
			return strings.Join(addresses, ", "), err
		})
	}
	e.step(ctx, stepTCP, func(ctx context.Context) (_ string, err error) {
		e.conn, err = dialer.Connect(ctx, e.Address)
		return "", err
	})
	if dialer.TLS == nil {
		e.skip(stepTLS, "not configured")
	} else {
		e.step(ctx, stepTLS, e.secure)
	}
}

func (e *examination) secure(ctx context.Context) (detail string, err error) {
	e.conn, err = e.survey.Dialer.Secure(ctx, e.conn, e.Address)
	if err != nil {
		return "", err
	}
	state := e.conn.(interface{ ConnectionState() tls.ConnectionState }).ConnectionState()
	end := state.PeerCertificates[0].NotAfter
	until := end.UTC().Format(time.DateOnly)
	if time.Until(end) < certificateNotice {
		e.notes = append(e.notes, fmt.Sprintf("The certificate of %s is valid only until %s.", e.Address, until))
	}
	return fmt.Sprintf("%s, certificate valid until %s", tls.VersionName(state.Version), until), nil
}

func (e *examination) diagnose(step string, err error, timedOut bool) *diagnosis {
	if known, ok := errors.AsType[*diagnosis](err); ok {
		return known
	}
	timeout := e.timeout(step)
	size, misframed := errors.AsType[*buffer.SizeError](err)
	switch {
	case misframed && size.Prefix[0] == tlsAlert:
		return &diagnosis{"expects TLS", "Add --broker-tls, and --broker-tls-ca if its certificate is from a private authority."}
	case step == stepDNS:
		return &diagnosis{"has a name that does not resolve here: " + err.Error(), e.routeFix("Check the spelling in --brokers")}
	case step == stepTCP && e.survey.Dialer.Proxy != nil:
		return &diagnosis{
			"cannot be reached through the proxy: " + err.Error(),
			fmt.Sprintf("Check that --dial-proxy is up and can reach this address. If it knows the broker by another, add --dial-map %s=HOST:PORT.", e.Address),
		}
	case step == stepTCP && e.MappedTo != "":
		return &diagnosis{"takes no connection: " + err.Error(), "Check that the broker runs, and that --dial-map leads to it."}
	case step == stepTCP && timedOut:
		return &diagnosis{
			fmt.Sprintf("is silent: a connection attempt got no answer in %v", timeout),
			e.routeFix("Check that its host is up and that no firewall drops this port"),
		}
	case step == stepTCP:
		return &diagnosis{"takes no connection: " + err.Error(), e.routeFix("Check that the broker runs and listens on this port")}
	case timedOut:
		return &diagnosis{
			fmt.Sprintf("is silent: it accepts a connection, then leaves the %s step unanswered for %v", step, timeout),
			"Look for a frozen or overloaded process, or a tunnel or load balancer with nothing behind it. " +
				"If it is merely slow, raise --broker-timeout.",
		}
	case step == stepLogin && hungUp(err) && e.passed(stepVersions):
		return &diagnosis{"hangs up at the login step", "If this port takes no login, remove --sasl-mechanism and its settings. Otherwise read the broker's log."}
	case step != stepTLS && hungUp(err):
		fix := "Check that this is a broker's client port, written as pulsar://HOST:PORT only for Pulsar, and read its log."
		if e.survey.Dialer.TLS == nil {
			fix = "If this port speaks TLS, add --broker-tls. " + fix
		}
		return &diagnosis{fmt.Sprintf("hangs up at the %s step", step), fix}
	}
	// Errors from the TLS and protocol layers name their own fix.
	return &diagnosis{problem: fmt.Sprintf("fails the %s step: %v", step, err)}
}

// routeFix says how to reach an address: a seed is the operator's own choice,
// and any other is what the cluster advertises.
func (e *examination) routeFix(forSeed string) string {
	if e.Seed {
		return forSeed + ". If it is on a private network, add --dial-proxy."
	}
	return fmt.Sprintf("The cluster advertises this address. If the broker runs, the address is of no use from here: "+
		"add --dial-map %s=HOST:PORT with one that is, or --dial-proxy.", e.Address)
}

// hungUp reports a close or a reset by the peer. A TLS alert is neither.
func hungUp(err error) bool {
	_, reset := errors.AsType[*os.SyscallError](err)
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || reset
}
