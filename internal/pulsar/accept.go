package pulsar

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net"

	"culvert/internal/buffer"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/owners"
	"culvert/internal/pulsar/web"
)

// serve hands the connection to its protocol, and returns the reason why it ends.
func (s *session) serve() error {
	if s.web == nil {
		return s.serveBinary(nil)
	}
	first, err := s.sniff()
	switch {
	case err != nil:
		return err
	case !web.Begins(first):
		return s.serveBinary(first[:])
	}
	process := owners.Client{Host: s.peer.Source.Addr()}
	s.web.Serve(s.ctx, web.Client{
		Client: s.peer, First: first[:], Observed: s.observed, Memory: &s.account.Requests,
		AskedPartitions: func(topic string) { s.owners.AskedPartitions(process, topic) },
		LookingUp:       func(topic string) func() { return s.owners.LookingUp(process, topic) },
	})
	return io.EOF
}

// sniff takes a connection's first bytes, which tell its protocol.
func (s *session) sniff() (first [4]byte, err error) {
	deadline, cancel := s.loginDeadline()
	defer cancel()
	_, err = io.ReadFull(s.peer.Conn, first[:])
	return first, cmp.Or(context.Cause(deadline), err)
}

// hangUp closes the client's socket, which ends any read or write on it.
func (s *session) hangUp() { buffer.Hangup(s.socket) }

// newLink returns the link to a client of which first has already been read.
func (s *session) newLink(first []byte) *link.Link {
	if intercept := s.options.Intercept; intercept != nil {
		s.peer.Conn, first = intercept(s.ctx, &rewound{s.socket, io.MultiReader(bytes.NewReader(first), s.socket)}, s.observed), nil
	}
	// A client that takes nothing for two of the longest intervals is closed, even if it goes on sending.
	client := link.New(s.peer.Conn, s.options.Budgets.NewStranger(), s.observed, 2*s.longestInterval())
	if first != nil {
		client.Unread(first)
	}
	return client
}

// rewound is a connection whose first bytes can be read again.
type rewound struct {
	net.Conn
	input io.Reader
}

func (c *rewound) Read(p []byte) (int, error) { return c.input.Read(p) }

// NetConn lets the socket underneath be found.
func (c *rewound) NetConn() net.Conn { return c.Conn }

func (c *rewound) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return nil
}
