package transport

import (
	"context"
	"net"

	"culvert/internal/socket"
)

// visit is all that a Server keeps for one client.
type visit struct {
	server *Server
	client Client
	ticket ticket
	member member
}

func (v *visit) serve(conn net.Conn, options *Options) {
	conn = socket.Adopt(conn)
	client, member := &v.client, &v.member
	*client = Client{
		Conn: conn, Source: addrPort(conn.RemoteAddr()), Destination: addrPort(conn.LocalAddr()),
		Drain: &member.drain, Stop: &member.generation.stop, DrainTimeout: options.DrainTimeout, visit: v,
	}
	refusal, err := admit(client, &v.ticket, options)
	switch {
	case err == nil:
		options.Service.Serve(member.generation.ctx, client)
	case !hungUp(err) && !member.drain.Ended():
		v.server.refused[refusal].Add(1)
		options.Log.Warn("client refused", "client", client.Source, "reason", err)
		if options.Refused != nil {
			options.Refused(client.Source, err)
		}
	}
	if !client.detached {
		v.end()
	}
}

func (v *visit) end() {
	v.ticket.release()
	v.client.Pass.Release()
	socket.Bare(v.client.Conn).Close()
	v.member.leave()
	v.server.work.Done()
}

// admit takes a client past the limits, its PROXY header and its TLS handshake.
// With an error, it says at which of them the client failed.
func admit(client *Client, ticket *ticket, options *Options) (Refusal, error) {
	if err := ticket.enter(options.MaxConnections); err != nil {
		return TooManyConnections, err
	}
	ctx, cancel := client.Drain.WithTimeout(clientHandshakeTime, context.DeadlineExceeded)
	defer cancel()
	if listed(options.ProxyProtocolFrom, client.SourceIP()) {
		if err := interruptible(ctx, client.Conn, func() error { return readProxyHeader(client) }); err != nil {
			return BadProxyHeader, err
		}
	}
	if err := ticket.enterFrom(client.SourceIP(), options.MaxPerSource); err != nil {
		return TooManyFromSource, err
	}
	client.Pass = options.Rules.NewPass(client.SourceIP())
	if err := client.Pass.Enter(ctx); err != nil {
		return ByRule, err
	}
	if options.TLS == nil {
		return 0, nil
	}
	return FailedTLS, interruptible(ctx, client.Conn, func() error { return secureClient(client, options.TLS) })
}
