package config

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const clientConfigSetting = "client-config"

// clientConfig is a Java client's properties, or librdkafka's as kcat reads them.
type clientConfig struct{ clientOptions }

func parseClientConfig(raw []byte, dir string) (clientConfig, error) {
	values, err := parseProperties(raw)
	if err != nil {
		return clientConfig{}, problem(clientConfigSetting, "%w", err)
	}
	return clientConfig{newClientOptions(values, dir)}, nil
}

// readClientConfig fills in the settings that were not given themselves.
func (k *KafkaCluster) readClientConfig() error {
	raw, err := os.ReadFile(string(k.ClientConfig))
	if err != nil {
		return problem(clientConfigSetting, "%w", err)
	}
	c, err := parseClientConfig(raw, filepath.Dir(string(k.ClientConfig)))
	if err != nil {
		return err
	}
	return c.applyTo(k)
}

// listenerName is the prefix of SASL_SSL://host:port, which clients ignore.
var listenerName = regexp.MustCompile(`^\w+://`)

// hostAlone is a broker without a port. kcat takes Kafka's usual one, and Java loads no such file.
var hostAlone = regexp.MustCompile(`^(?:[\w.-]+|\[.+\])$`)

func (c clientConfig) applyTo(k *KafkaCluster) error {
	protocol, brokers := c.get("security.protocol"), c.get("bootstrap.servers", "metadata.broker.list")
	switch {
	case c.get("config.providers") != "":
		return problem(clientConfigSetting, "config.providers is not supported; write the values into the file, or give them as settings")
	case protocol == "" && c.hasSecurity():
		return problem(clientConfigSetting, "it has SASL or TLS settings but no security.protocol; add SSL, SASL_SSL or SASL_PLAINTEXT")
	case protocol == "" && brokers == "":
		return problem(clientConfigSetting, "%s has neither bootstrap.servers nor security.protocol; give a Kafka client's properties", k.ClientConfig)
	}
	if len(k.Brokers) == 0 {
		for broker := range strings.FieldsSeq(strings.ReplaceAll(brokers, ",", " ")) {
			broker = hostAlone.ReplaceAllString(listenerName.ReplaceAllString(broker, ""), "${0}:9092")
			var address Address
			if err := address.UnmarshalText([]byte(broker)); err != nil {
				return problem(clientConfigSetting, "bootstrap.servers: %w", err)
			}
			k.Brokers = append(k.Brokers, address)
		}
	}
	// As in a client, the keys of a layer that is off have no effect.
	switch strings.ToUpper(cmp.Or(protocol, "PLAINTEXT")) {
	case "PLAINTEXT":
		return nil
	case "SSL":
		return c.applyTLS(&k.Dialing)
	case "SASL_PLAINTEXT":
		return c.applyLogin(&k.SASL)
	case "SASL_SSL":
		return cmp.Or(c.applyTLS(&k.Dialing), c.applyLogin(&k.SASL))
	}
	return problem(clientConfigSetting, "security.protocol is %q; use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", protocol)
}

// hasSecurity reports whether the file names a login, an authority or a key.
func (c clientConfig) hasSecurity() bool {
	return c.get("sasl.jaas.config", "sasl.username", "ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem",
		"ssl.keystore.location", "ssl.keystore.key", "ssl.key.location", "ssl.key.pem") != ""
}

func (c clientConfig) applyTLS(d *Dialing) (err error) {
	d.BrokerTLS = true
	switch strings.ToLower(c.get("enable.ssl.certificate.verification")) {
	case "false", "f", "0":
		d.BrokerTLSInsecure = true
	}
	d.fromClient, err = c.readTLS("")
	if err != nil {
		return err
	}
	return c.refuseUnasked("ssl.", "security.")
}
