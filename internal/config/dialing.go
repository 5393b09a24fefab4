package config

import (
	"cmp"
	"log/slog"
	"net/url"
	"slices"

	"culvert/internal/transport"
)

// Dialing holds the settings of the side that faces brokers.
type Dialing struct {
	BrokerTLS           bool   `name:"broker-tls" help:"Speak TLS to brokers and verify their names. Each other broker-tls setting implies it."`
	BrokerTLSCA         Path   `name:"broker-tls-ca" placeholder:"FILE" help:"PEM authorities to trust in place of the system's."`
	BrokerTLSCert       Path   `name:"broker-tls-cert" placeholder:"FILE" help:"PEM client certificate that Culvert shows to brokers. Renewed files are picked up."`
	BrokerTLSKey        Path   `name:"broker-tls-key" placeholder:"FILE" help:"Its PEM private key, unless that is in the same file."`
	BrokerTLSServerName string `name:"broker-tls-server-name" placeholder:"NAME" help:"Name to expect in every broker's certificate, in place of its host."`
	BrokerTLSInsecure   bool   `name:"broker-tls-insecure" help:"Accept any certificate. Whoever is on the path can then read and change everything."`

	DialProxy Secret     `placeholder:"URL" help:"Reach brokers through socks5://[USER:PASSWORD@]HOST:PORT, such as ssh -D, or through http://. Names resolve on the far side."`
	DialMap   []Redirect `placeholder:"FROM=TO" help:"Dial TO where the cluster names FROM. Each is a HOST:PORT, or a HOST alone to keep the port."`

	fromClient clientTLS
}

// Reach implements Endpoint for the structs that embed a Dialing.
func (d *Dialing) Reach() *Dialing { return d }

// Check completes the settings and validates them.
func (d *Dialing) Check() error {
	files := d.keyFiles()
	if files != (keyFiles{}) || d.BrokerTLSServerName != "" || d.BrokerTLSInsecure {
		d.BrokerTLS = true
	}
	if files.key.given() && !files.certificate.given() {
		return problem(files.key.setting, "a key needs its certificate; add --broker-tls-cert")
	}
	_, err := d.Dialer(slog.New(slog.DiscardHandler))
	return err
}

// identity names the setting that gives Culvert a client certificate, if any.
func (d *Dialing) identity() string { return d.keyFiles().certificate.setting }

func (d *Dialing) keyFiles() keyFiles {
	flag := func(setting string, path Path) keyFile {
		if path == "" {
			return keyFile{}
		}
		return keyFile{setting: setting, path: path}
	}
	files := d.fromClient.stores
	files.authorities = cmp.Or(flag("broker-tls-ca", d.BrokerTLSCA), files.authorities)
	if d.BrokerTLSCert != "" || d.BrokerTLSKey != "" {
		files.certificate, files.key = flag("broker-tls-cert", d.BrokerTLSCert), flag("broker-tls-key", d.BrokerTLSKey)
	}
	return files
}

// Dialer maps settings that have passed Check.
func (d *Dialing) Dialer(log *slog.Logger) (*transport.Dialer, error) {
	dialer := &transport.Dialer{Map: map[string]string{}}
	for _, redirect := range d.DialMap {
		dialer.Map[redirect.From] = redirect.To
	}
	if d.DialProxy != "" {
		// The URL may hold a password, so no error repeats it.
		via, err := url.Parse(string(d.DialProxy))
		if err != nil || via.Port() == "" || !slices.Contains([]string{"socks5", "socks5h", "http"}, via.Scheme) {
			return nil, problem("dial-proxy", "it needs a scheme, a host and a port, as in socks5://127.0.0.1:1080 or http://proxy:3128")
		}
		dialer.Proxy = via
	}
	if d.BrokerTLS {
		secure := d.fromClient
		secure.stores, secure.anyHostName = d.keyFiles(), secure.anyHostName && d.BrokerTLSServerName == ""
		var err error
		dialer.TLS, err = secure.open(log)
		if err != nil {
			return nil, err
		}
		dialer.TLS.ServerName, dialer.TLS.Insecure = d.BrokerTLSServerName, d.BrokerTLSInsecure
	}
	return dialer, nil
}
