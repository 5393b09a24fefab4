package doctor

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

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
	// ServesSCRAM says that Kafka clients can log in by SCRAM.
	ServesSCRAM bool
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
func (l *Listener) checkMechanisms(offered []string) error {
	has := func(mechanisms ...string) bool {
		return slices.ContainsFunc(mechanisms, func(m string) bool { return slices.Contains(offered, m) })
	}
	scram := has(auth.Scram256, auth.Scram512)
	if has(auth.Plain, auth.OAuthBearer) || scram && l.ServesSCRAM {
		return nil
	}
	fix := "Turn on PLAIN, SCRAM or OAUTHBEARER in the brokers, or for MSK let Culvert log in with --sasl-mechanism AWS_MSK_IAM."
	if scram {
		fix = "Add --scram-users FILE with a USER=PASSWORD line for each client, or --scram-delegation-tokens."
	}
	return &diagnosis{"wants a login by " + strings.Join(offered, " or ") + ", which this listener cannot pass on", fix}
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
	if err := k.Listener.checkMechanisms(offered); err != nil {
		return "", err
	}
	if k.Listener.ClientLogin == nil {
		return "", &clientsLogIn{"give doctor a client's login with --sasl-mechanism and its settings"}
	}
	return "", presentLogin(ctx, conn, k.Listener.ClientLogin)
}
