package config

import (
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
)

// DoctorCommand returns a shell command that examines an endpoint's cluster. It
// is shown without a login, so it holds no secret, and so it logs in only where
// a file has the credentials.
func DoctorCommand(endpoint Endpoint) string {
	command := shellCommand{"culvert", "doctor"}
	switch settings := endpoint.(type) {
	case *Kafka:
		command.flag("brokers", strings.Join(settings.Brokers.Strings(), ","))
		command.file(clientConfigSetting, settings.ClientConfig)
		command.dialing(&settings.Dialing)
	case *Pulsar:
		scheme := "pulsar://"
		if settings.BrokerTLS {
			scheme = "pulsar+ssl://"
		}
		command.flag("brokers", scheme+strings.Join(settings.Brokers.Strings(settings.BrokerTLS), ","))
		command.dialing(&settings.Dialing)
	}
	return strings.Join(command, " ")
}

type shellCommand []string

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func (c *shellCommand) flag(name, value string) {
	if value == "" {
		return
	}
	if !plainWord.MatchString(value) {
		value = "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
	}
	*c = append(*c, "--"+name, value)
}

func (c *shellCommand) file(name string, path Path) {
	if absolute, err := filepath.Abs(string(path)); path != "" && err == nil {
		c.flag(name, absolute)
	}
}

func (c *shellCommand) dialing(d *Dialing) {
	if d.BrokerTLSInsecure {
		*c = append(*c, "--broker-tls-insecure")
	} else if d.BrokerTLS {
		*c = append(*c, "--broker-tls")
	}
	c.file("broker-tls-ca", d.BrokerTLSCA)
	c.file("broker-tls-cert", d.BrokerTLSCert)
	c.file("broker-tls-key", d.BrokerTLSKey)
	c.flag("broker-tls-server-name", d.BrokerTLSServerName)
	if via, err := url.Parse(string(d.DialProxy)); err == nil && via.User == nil {
		c.flag("dial-proxy", via.String())
	} else {
		*c = append(*c, "--dial-proxy", `"${CULVERT_DIAL_PROXY:?set it to the URL with its password}"`)
	}
	for _, redirect := range d.DialMap {
		c.flag("dial-map", redirect.From+"="+redirect.To)
	}
}
