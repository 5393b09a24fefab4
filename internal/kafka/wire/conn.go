package wire

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
)

// MaxResponseBytes bounds a broker's frame. It lies below the size that a TLS
// alert appears to announce, so that a TLS listener is recognised as one.
const MaxResponseBytes = 320 << 20

// LoginTime bounds one step of a login at a broker. It is as long as clients
// wait, since a token's issuer can be slow and a broker may delay a refusal.
const LoginTime = 30 * time.Second

// Conn is a broker connection that carries one request at a time, for
// handshakes, logins and probes. It is not safe for concurrent use.
type Conn struct {
	// Address is the host:port that was dialled.
	Address string
	// ClientID goes into each request's header.
	ClientID string
	// Versions is the broker's answer to Handshake.
	Versions *kmsg.ApiVersionsResponse
	// ClusterID is empty unless the broker has confirmed it to ConnectTo.
	ClusterID string

	// Reader and Writer let an owner pipeline requests between calls to Request.
	Reader *buffer.Reader
	Writer *buffer.Writer
}

// NewConn wraps a connection to the broker at address.
func NewConn(conn net.Conn, address, clientID string) *Conn {
	c := &Conn{Address: address, ClientID: clientID, Reader: buffer.NewReader(conn), Writer: buffer.NewWriter(conn, 0)}
	c.Reader.MaxBytes = MaxResponseBytes
	return c
}

// Dial opens a connection to a broker.
type Dial = func(ctx context.Context, address string) (net.Conn, error)

// Identity is how a connection describes itself to a broker.
type Identity struct {
	ClientID string
	Software Software
}

// Node is a broker of a certain cluster. The zero value stands for any.
type Node struct {
	ClusterID string
	ID        int32
}

// NamesNodeFrom is the first version of ApiVersions that can name a Node (KIP-1242).
const NamesNodeFrom = 5

// Connect dials a broker and asks for its versions.
func Connect(ctx context.Context, dial Dial, address string, as Identity) (*Conn, error) {
	return ConnectTo(ctx, dial, address, as, Node{})
}

// ConnectTo is Connect, and has the broker confirm that it is the expected one. One
// that does not is still connected to.
func ConnectTo(ctx context.Context, dial Dial, address string, as Identity, expected Node) (*Conn, error) {
	socket, err := dial(ctx, address)
	if err != nil {
		return nil, err
	}
	conn := NewConn(socket, address, as.ClientID)
	if expected != (Node{}) {
		err = conn.askIfNode(ctx, as.Software, expected)
	}
	if err == nil && conn.ClusterID == "" {
		err = conn.Handshake(ctx, as.Software)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Mechanisms returns the SASL mechanisms of a broker that wants a login, and
// otherwise nil. Such a broker lists them when it is offered one that does not exist.
func Mechanisms(ctx context.Context, dial Dial, address string, as Identity) []string {
	conn, err := Connect(ctx, dial, address, as)
	if err != nil {
		return nil
	}
	defer conn.Close()
	resp, err := conn.Ask(ctx, &kmsg.SASLHandshakeRequest{Mechanism: "CULVERT-PROBE"})
	if offer, ok := resp.(*kmsg.SASLHandshakeResponse); err == nil && ok && offer.ErrorCode == kerr.UnsupportedSaslMechanism.Code {
		return offer.SupportedMechanisms
	}
	return nil
}

// WithTimeout returns a context for a Request, whose error says how long the
// broker was given.
func WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, NoAnswer(timeout))
}

// NoAnswer is the error of a broker that was given so long.
type NoAnswer time.Duration

func (n NoAnswer) Error() string { return fmt.Sprint("no answer within ", time.Duration(n)) }

// Close closes the connection. Any goroutine may call it.
func (c *Conn) Close() { c.Writer.Close() }

// Request sends req in the version that it has and returns the answer. The end
// of ctx closes the connection.
func (c *Conn) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	const correlation = 0
	if req.Key() == kmsg.SASLHandshake.Int16() {
		c.ClusterID = "" // Before a login, Kafka answers ApiVersions without looking at the Node.
	}
	defer context.AfterFunc(ctx, c.Close)()
	api := APIOf(req)
	m := NewRequest(api, c.ClientID)
	m.B = req.AppendTo(m.B)
	SealRequest(m, correlation)
	c.Writer.Queue(m)
	c.Writer.Flush()

	frame, err := c.Reader.Next(ctx)
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, fmt.Errorf("%s to %s: %w", api.Name(), c.Address, err)
	}
	defer frame.Release()
	body, err := ReadResponse(frame, api, correlation)
	if err != nil {
		return nil, fmt.Errorf("%s to %s: %w", api.Name(), c.Address, err)
	}
	return body.DecodeResponse()
}

// Ask is Request in the newest version that the broker shares with us.
func (c *Conn) Ask(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	version, ok := Negotiate(c.Versions, req)
	if !ok {
		return nil, fmt.Errorf("%s offers no usable version of %s", c.Address, kmsg.NameForKey(req.Key()))
	}
	req.SetVersion(version)
	return c.Request(ctx, req)
}

// Brokers asks for the cluster's id and its brokers, which needs no permission.
func (c *Conn) Brokers(ctx context.Context) (*kmsg.MetadataResponse, error) {
	resp, err := c.Ask(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.MetadataResponse), nil
}

// Software is what a client says about itself in ApiVersions. The zero value
// stands for Culvert.
type Software struct{ Name, Version string }

var softwarePattern = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

const maxSoftwareBytes = 256

// WellFormed reports whether brokers accept the name and the version (KIP-511).
func (s Software) WellFormed() bool {
	return softwarePattern.MatchString(s.Name) && softwarePattern.MatchString(s.Version)
}

// Checked returns s if it is well formed and short enough to pass on, and the zero value otherwise.
func (s Software) Checked() Software {
	if max(len(s.Name), len(s.Version)) <= maxSoftwareBytes && s.WellFormed() {
		return s
	}
	return Software{}
}

// VersionsRequest returns an ApiVersions request in the given version.
func (s Software) VersionsRequest(version int16) *kmsg.ApiVersionsRequest {
	if s == (Software{}) {
		s = Software{Name: "culvert", Version: "unknown"}
	}
	req := kmsg.NewPtrApiVersionsRequest()
	req.Version, req.ClientSoftwareName, req.ClientSoftwareVersion = version, s.Name, s.Version
	return req
}

// askIfNode is a Handshake that only the expected broker completes.
func (c *Conn) askIfNode(ctx context.Context, software Software, expected Node) error {
	req := software.VersionsRequest(NamesNodeFrom)
	req.ClusterID, req.NodeID = &expected.ClusterID, expected.ID
	resp, err := c.Request(ctx, req)
	if versions, answered := resp.(*kmsg.ApiVersionsResponse); err == nil && answered && versions.ErrorCode == 0 {
		c.Versions, c.ClusterID = versions, expected.ClusterID
	}
	return err
}

// Handshake asks for the broker's versions and keeps them in Versions.
func (c *Conn) Handshake(ctx context.Context, software Software) error {
	for version := int16(NamesNodeFrom - 1); ; {
		resp, err := c.Request(ctx, software.VersionsRequest(version))
		if err != nil {
			return err
		}
		versions := resp.(*kmsg.ApiVersionsResponse)
		if versions.ErrorCode == 0 {
			c.Versions = versions
			return nil
		}
		_, newest, _ := Range(versions, versions.Key())
		if versions.ErrorCode != kerr.UnsupportedVersion.Code || newest >= version {
			return fmt.Errorf("ApiVersions to %s: %w", c.Address, kerr.ErrorForCode(versions.ErrorCode))
		}
		version = max(newest, 0)
	}
}

// Range returns the versions of an API key that a broker offers.
func Range(versions *kmsg.ApiVersionsResponse, key int16) (oldest, newest int16, ok bool) {
	if versions != nil {
		for i := range versions.ApiKeys {
			if k := &versions.ApiKeys[i]; k.ApiKey == key {
				return k.MinVersion, k.MaxVersion, true
			}
		}
	}
	return 0, 0, false
}

// Negotiate returns the newest version of req that is offered and that kmsg
// knows, and whether there is one.
func Negotiate(versions *kmsg.ApiVersionsResponse, req kmsg.Request) (version int16, ok bool) {
	oldest, newest, ok := Range(versions, req.Key())
	version = min(newest, req.MaxVersion())
	return version, ok && version >= oldest
}
