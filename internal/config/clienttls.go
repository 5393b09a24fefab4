package config

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"regexp"
	"strings"

	"culvert/internal/transport"
)

// clientTLS is how a client's configuration secures the connection to a broker
// or a token endpoint. It has forms that flags do not.
type clientTLS struct {
	stores      keyFiles
	anyHostName bool
	minVersion  uint16
}

// readTLS takes the keys that begin with prefix and "ssl.".
func (o clientOptions) readTLS(prefix string) (c clientTLS, err error) {
	get := func(keys ...string) (value string) {
		for _, key := range keys {
			value = cmp.Or(value, o.get(prefix+"ssl."+key))
		}
		return value
	}
	file := func(path, inline, password string) keyFile { return o.keyFile(path, inline, password, "") }
	c.stores.authorities = cmp.Or(
		file(get("truststore.location"), get("truststore.certificates"), get("truststore.password")),
		file(get("ca.location"), get("ca.pem"), ""))

	storePassword, keyPassword := get("keystore.password"), get("key.password")
	identity := func(path, inline string) keyFile { return o.keyFile(path, inline, storePassword, keyPassword) }
	store := identity(get("keystore.location"), "")
	chain := identity(get("certificate.location"), get("keystore.certificate.chain", "certificate.pem"))
	key := identity(get("key.location"), get("keystore.key", "key.pem"))
	c.stores.certificate = store
	if !store.given() {
		c.stores.certificate, c.stores.key = chain, key
	}

	const hostCheck = "endpoint.identification.algorithm"
	_, stated := o.values[prefix+"ssl."+hostCheck]
	algorithm := get(hostCheck)
	c.anyHostName = stated && algorithm == "" || strings.EqualFold(algorithm, "none")

	switch versions := get("enabled.protocols"); {
	case versions == "" || strings.Contains(versions, "TLSv1.2"):
	case strings.Contains(versions, "TLSv1.3"):
		c.minVersion = tls.VersionTLS13
	default:
		return c, problem(clientConfigSetting, "ssl.enabled.protocols allows neither TLSv1.2 nor TLSv1.3, and Culvert speaks no other")
	}
	return c, nil
}

// pemBoundary needs its own line, which continued lines in properties lose.
var pemBoundary = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`)

func (o clientOptions) keyFile(path, inline, password, keyPassword string) keyFile {
	if path == "probe" { // librdkafka's word for the system's authorities
		path = ""
	}
	if path == "" && inline == "" {
		return keyFile{}
	}
	return keyFile{
		setting:     clientConfigSetting,
		path:        resolvePath(o.dir, path),
		inline:      Secret(pemBoundary.ReplaceAllString(inline, "\n$1\n")),
		password:    Secret(password),
		keyPassword: Secret(keyPassword),
	}
}

func (c clientTLS) open(log *slog.Logger) (*transport.BrokerTLS, error) {
	keys, err := c.stores.keyring(log)
	return &transport.BrokerTLS{Keys: keys, AnyHostName: c.anyHostName, MinVersion: c.minVersion}, err
}
