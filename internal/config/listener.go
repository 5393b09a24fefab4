package config

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	"culvert/internal/transport"
)

// Listener holds the settings of the side that faces clients. The struct that
// embeds it sets the variable "listen" to its default address.
type Listener struct {
	Listen    ListenAddress `default:"${listen}" help:"Address to accept clients on. 0.0.0.0:PORT is every interface."`
	Advertise Address       `placeholder:"HOST:PORT" help:"Address at which clients reach this listener. Kafka needs it behind a port mapping or a load balancer; otherwise each client is told the address that it connected to."`
	Name      string        `placeholder:"NAME" help:"Name in logs and metrics. The default is the protocol and the port."`

	TLSCert     Path `name:"tls-cert" placeholder:"FILE" help:"PEM certificate chain that makes this listener speak TLS. Renewed files are picked up."`
	TLSKey      Path `name:"tls-key" placeholder:"FILE" help:"Its PEM private key, unless that is in the same file."`
	TLSClientCA Path `name:"tls-client-ca" placeholder:"FILE" help:"Admit only clients with a certificate from one of these PEM authorities."`

	AllowSharedIdentity bool `help:"Listen off loopback although brokers see Culvert's identity, which every client then shares."`

	Admission `embed:""`

	Rules    Rules `aliases:"rule" phrase:"" sep:";" placeholder:"RULE" help:"Allow, deny or limit clients, as in 'principal=etl bytes-per-second=5MiB', or deny requests, as in 'api=DeleteTopics deny'. Repeat it as --rule for more."`
	Rehearse bool  `help:"Let rules inject faults, as in --rule 'api=Produce lose-answer probability=0.1'. For tests, and never for production."`

	Watching `embed:""`
}

// Admission holds the settings that matter only while a client connects.
type Admission struct {
	MaxConnections          int       `default:"10000" help:"Limit on open client connections. 0 lifts it."`
	MaxConnectionsPerSource int       `default:"8000" help:"The same for one client IP address."`
	ProxyProtocolFrom       []Network `placeholder:"CIDR" help:"Networks of load balancers that send a PROXY header, version 1 or 2. It is required from them and refused from others."`
}

// Common implements Endpoint for the structs that embed a Listener.
func (l *Listener) Common() *Listener { return l }

func (l *Listener) checkListener(protocol string) error {
	if l.Name == "" {
		_, port := l.Listen.split()
		l.Name = fmt.Sprint(protocol, "-", port)
	}
	switch {
	case l.Listen == "":
		return problem("listen", "it is empty; give an address such as 127.0.0.1:9092")
	case l.TLSCert == "" && l.TLSKey != "":
		return problem("tls-key", "a key needs its certificate; add --tls-cert")
	case l.TLSCert == "" && l.TLSClientCA != "":
		return problem("tls-client-ca", "client certificates need a TLS listener; add --tls-cert and --tls-key")
	}
	_, err := l.keyFiles().load()
	return errors.Join(err, l.checkWatching())
}

// guardIdentity refuses to lend an identity to the network by accident.
// setting is the one that gives Culvert that identity.
func (l *Listener) guardIdentity(setting string) error {
	if l.Listen.Loopback() || l.AllowSharedIdentity {
		return nil
	}
	return problem("listen", "whoever reaches %s would act on the cluster with the identity in --%s; "+
		"listen on loopback, or accept that with --allow-shared-identity", l.Listen, setting)
}

func (l *Listener) keyFiles() keyFiles {
	return keyFiles{
		certificate: keyFile{setting: "tls-cert", path: l.TLSCert},
		key:         keyFile{setting: "tls-key", path: l.TLSKey},
		authorities: keyFile{setting: "tls-client-ca", path: l.TLSClientCA},
	}
}

// ServerOptions maps the settings, and leaves the caller to add the service.
func (l *Listener) ServerOptions(log *slog.Logger) (options transport.Options, err error) {
	options = transport.Options{
		ProxyProtocolFrom: make([]netip.Prefix, len(l.ProxyProtocolFrom)),
		MaxConnections:    l.MaxConnections,
		MaxPerSource:      l.MaxConnectionsPerSource,
		Log:               log,
	}
	for i, network := range l.ProxyProtocolFrom {
		options.ProxyProtocolFrom[i] = network.Prefix
	}
	if l.TLSCert != "" {
		options.TLS, err = l.keyFiles().keyring(log)
	}
	return options, err
}
