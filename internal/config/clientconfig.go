package config

import (
	"cmp"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/magiconair/properties"
)

const clientConfigSetting = "client-config"

// clientConfig is a Java client's properties, or librdkafka's as kcat reads them.
type clientConfig struct {
	values *properties.Properties
	dir    string
}

// librdkafkaKey matches keys that Java does not have. A file with one of them
// knows no escapes, so a backslash in a password or a path is itself.
var librdkafkaKey = regexp.MustCompile(`(?m)^\s*(sasl\.(username|password|oauthbearer\.client\.id)|ssl\.(ca|key|certificate)\.location)\s*=`)

func parseClientConfig(text, dir string) (*clientConfig, error) {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	if librdkafkaKey.MatchString(text) {
		text = strings.ReplaceAll(text, `\`, `\\`)
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	values, err := loader.LoadBytes([]byte(text))
	if err != nil {
		return nil, problem(clientConfigSetting, "%w; write each line as key=value, with backslashes doubled", err)
	}
	return &clientConfig{values, dir}, nil
}

// get returns the first of the keys that has a value.
func (c *clientConfig) get(keys ...string) string {
	for _, key := range keys {
		if value := strings.TrimSpace(c.values.GetString(key, "")); value != "" {
			return value
		}
	}
	return ""
}

// readClientConfig fills in the settings that were not given themselves.
func (k *KafkaCluster) readClientConfig() error {
	text, err := readText(k.ClientConfig)
	if err != nil {
		return problem(clientConfigSetting, "%w", err)
	}
	c, err := parseClientConfig(text, filepath.Dir(string(k.ClientConfig)))
	if err != nil {
		return err
	}
	return c.applyTo(k)
}

func (c *clientConfig) applyTo(k *KafkaCluster) error {
	protocol, brokers := c.get("security.protocol"), c.get("bootstrap.servers", "metadata.broker.list")
	switch {
	case c.get("config.providers") != "":
		return problem(clientConfigSetting, "config.providers is not supported; write the values into the file, or give them as settings")
	case protocol == "" && c.get("sasl.jaas.config", "sasl.username", "ssl.truststore.location", "ssl.ca.location") != "":
		return problem(clientConfigSetting, "it has SASL or TLS settings but no security.protocol; add SSL, SASL_SSL or SASL_PLAINTEXT")
	case protocol == "" && brokers == "":
		return problem(clientConfigSetting, "%s has neither bootstrap.servers nor security.protocol; give a Kafka client's properties", k.ClientConfig)
	}
	if len(k.Brokers) == 0 {
		for broker := range strings.FieldsSeq(strings.ReplaceAll(brokers, ",", " ")) {
			var address Address
			if err := address.UnmarshalText([]byte(listenerName.ReplaceAllString(broker, ""))); err != nil {
				return problem(clientConfigSetting, "bootstrap.servers: %w", err)
			}
			k.Brokers = append(k.Brokers, address)
		}
	}
	switch strings.ToUpper(cmp.Or(protocol, "PLAINTEXT")) {
	case "PLAINTEXT":
	case "SSL":
		c.applyTLS(&k.Dialing)
	case "SASL_SSL":
		c.applyTLS(&k.Dialing)
		fallthrough
	case "SASL_PLAINTEXT":
		return c.applyLogin(&k.SASL)
	default:
		return problem(clientConfigSetting, "security.protocol is %q; use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", protocol)
	}
	return nil
}

// listenerName is the prefix of SASL_SSL://host:port, which clients ignore.
var listenerName = regexp.MustCompile(`^\w+://`)

func (c *clientConfig) applyTLS(d *Dialing) {
	d.BrokerTLS = true
	d.BrokerTLSInsecure = d.BrokerTLSInsecure || strings.EqualFold(c.get("enable.ssl.certificate.verification"), "false")
	algorithm := strings.TrimSpace(c.values.GetString("ssl.endpoint.identification.algorithm", "https"))
	d.anyHostName = algorithm == "" || strings.EqualFold(algorithm, "none")

	authorities := c.get("ssl.truststore.location", "ssl.ca.location")
	if authorities == "probe" { // librdkafka's word for the system's
		authorities = ""
	}
	d.stores = keyFiles{
		authorities: c.keyFile(authorities, c.get("ssl.truststore.certificates", "ssl.ca.pem"), "ssl.truststore.password"),
		certificate: c.keyFile(c.get("ssl.keystore.location", "ssl.certificate.location"),
			c.get("ssl.keystore.certificate.chain", "ssl.certificate.pem"), "ssl.keystore.password"),
		key: c.keyFile(c.get("ssl.key.location"), c.get("ssl.keystore.key", "ssl.key.pem"), "ssl.keystore.password"),
	}
}

// pemBoundary needs its own line, which continued lines in properties lose.
var pemBoundary = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`)

func (c *clientConfig) keyFile(path, inline, passwordKey string) keyFile {
	if path == "" && inline == "" {
		return keyFile{}
	}
	return keyFile{
		setting:     clientConfigSetting,
		path:        resolvePath(c.dir, path),
		inline:      Secret(pemBoundary.ReplaceAllString(inline, "\n$1\n")),
		password:    Secret(c.get(passwordKey)),
		keyPassword: Secret(c.get("ssl.key.password")),
	}
}
