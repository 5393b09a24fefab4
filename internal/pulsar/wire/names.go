package wire

import (
	"fmt"
	"net"
	"net/url"
	"strings"
)

// FullTopic expands a topic's short forms, as brokers and clients do.
func FullTopic(topic string) string {
	switch {
	case strings.Contains(topic, "://"):
		return topic
	case strings.Contains(topic, "/"):
		return "persistent://" + topic
	}
	return "persistent://public/default/" + topic
}

// BrokerAddress returns the host:port of a broker's URL, such as the FoundURL
// or FoundTLSURL of a LOOKUP_RESPONSE.
func BrokerAddress(brokerURL string) (string, error) {
	u, err := url.Parse(brokerURL)
	if err != nil || u.Hostname() == "" || u.Port() == "" {
		return "", fmt.Errorf("%q is not a broker URL such as pulsar://host:6650", brokerURL)
	}
	return net.JoinHostPort(u.Hostname(), u.Port()), nil
}
