package doctor

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/wire"
)

// Listener is the side of Culvert that faces the cluster's clients.
type Listener struct {
	Name string
	// Advertise is the host:port that clients are given. It may be empty.
	Advertise string
	// Certificate is what clients are shown. It is nil without TLS.
	Certificate *x509.Certificate
	// Logins says which logins of Kafka's clients Culvert can repeat. With
	// PinsClients, all others pass too.
	Logins      auth.Options
	PinsClients bool
	// BrokerName and PortsFlaw are nil unless each Kafka broker has its own name or port.
	BrokerName func(id int32) string
	PortsFlaw  func(ids []int32) string
	// ClientLogin is tried on Kafka brokers that want one. It may be nil.
	ClientLogin *auth.Credential
	// BrokerListener is the advertised listener that Pulsar lookups ask for.
	BrokerListener string
}

// clientsLogIn ends an examination at the login, without a failure: a listener's
// clients bring their own, and the doctor was given none. It says how to go further.
type clientsLogIn struct{ howToGoOn string }

func (*clientsLogIn) Error() string { return "clients bring their own login" }

// checkMechanisms fails unless clients can use one of a Kafka broker's
// mechanisms through the listener.
func (l *Listener) checkMechanisms(offered []string, issuesTokens bool) error {
	cause, help := l.Logins.Obstacle(offered, issuesTokens)
	if cause == "" || l.PinsClients {
		return nil
	}
	return &diagnosis{"has no login that this listener can pass on: " + cause, "To let clients in, " + help + "."}
}

// issuesTokens asks a broker that has accepted a login. To list the tokens of
// nobody needs no permission and changes nothing.
func issuesTokens(ctx context.Context, conn *wire.Conn) bool {
	resp, err := conn.Ask(ctx, &kmsg.DescribeDelegationTokenRequest{Owners: []kmsg.DescribeDelegationTokenRequestOwner{}})
	return err != nil || resp.(*kmsg.DescribeDelegationTokenResponse).ErrorCode != kerr.DelegationTokenAuthDisabled.Code
}

// examineAddresses adds what is wrong with the addresses that Kafka's brokers
// are given. Their ids are in order.
func (l *Listener) examineAddresses(report *Report, ids []int32) {
	if l.PortsFlaw != nil && l.PortsFlaw(ids) != "" {
		report.Problems = append(report.Problems, "The range of ports does not suit the brokers' ids: "+l.PortsFlaw(ids)+".")
	}
	if l.BrokerName == nil {
		return
	}
	unnamed := slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return l.Certificate.VerifyHostname(l.BrokerName(id)) == nil })
	if len(unnamed) > 0 {
		report.Problems = append(report.Problems, fmt.Sprintf(
			"The certificate in --tls-cert does not name %s, which --name-per-broker tells clients to dial. Use one that covers every broker's name.", l.BrokerName(unnamed[0])))
	}
}

// examine adds to the report what is wrong with the listener itself.
func (l *Listener) examine(report *Report) {
	report.Listener = l.Name
	if l.Certificate == nil {
		return
	}
	end := l.Certificate.NotAfter
	switch until := end.UTC().Format(time.DateOnly); {
	case time.Until(end) < 0:
		report.Problems = append(report.Problems, "The certificate in --tls-cert ended on "+until+". Renew it.")
	case time.Until(end) < certificateNotice:
		report.Notes = append(report.Notes, "The certificate in --tls-cert is valid only until "+until+".")
	}
	host, _, _ := net.SplitHostPort(l.Advertise)
	if host != "" && l.Certificate.VerifyHostname(host) != nil {
		report.Problems = append(report.Problems, fmt.Sprintf(
			"The certificate in --tls-cert does not name %s, which clients are told to dial. Use one that does, or change --advertise.", host))
	}
}

// logInAsClient is the login step for a listener that has no login of its own.
func (k *kafkaSurvey) logInAsClient(ctx context.Context, conn *wire.Conn) (string, error) {
	// A broker that wants a login hangs up on Metadata, so the probe has its own connection.
	socket, err := k.Dialer.Dial(ctx, conn.Address)
	if err != nil {
		return "", err
	}
	probe := wire.NewConn(socket, conn.Address, clientName)
	defer probe.Close()
	_, err = probe.Request(ctx, &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}})
	if err == nil {
		return "none needed", nil
	}
	offered := wire.Mechanisms(ctx, k.Dialer.Dial, conn.Address, wire.Identity{ClientID: clientName})
	if len(offered) == 0 {
		return "", err
	}
	if err := k.Listener.checkMechanisms(offered, auth.OffersTokens(conn.Versions)); err != nil {
		return "", err
	}
	needsTokens := k.Listener.checkMechanisms(offered, false) != nil
	switch {
	case k.Listener.ClientLogin == nil && needsTokens:
		return "", &clientsLogIn{"give doctor a client's login with --sasl-mechanism and its settings, which also shows whether the cluster issues delegation tokens"}
	case k.Listener.ClientLogin == nil:
		return "", &clientsLogIn{"give doctor a client's login with --sasl-mechanism and its settings"}
	}
	err = presentLogin(ctx, conn, k.Listener.ClientLogin)
	if err == nil && needsTokens {
		err = k.Listener.checkMechanisms(offered, issuesTokens(ctx, conn))
	}
	return "", err
}
