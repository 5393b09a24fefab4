package wire

import (
	"cmp"
	"fmt"
	"math/rand/v2"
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

// partitionInfix stands between a partitioned topic and the number of a partition.
const partitionInfix = "-partition-"

// BaseTopic returns the partitioned topic of a partition, and any other topic as it is.
func BaseTopic(topic string) string {
	if i := strings.LastIndex(topic, partitionInfix); i >= 0 {
		return topic[:i]
	}
	return topic
}

// BrokerAddress returns the host:port in a URL that a broker has sent. The
// service URL of another cluster may list several, of which it picks one, and
// may leave the port out.
func BrokerAddress(brokerURL string) (string, error) {
	scheme, list, _ := strings.Cut(brokerURL, "://")
	hosts := strings.Split(list, ",")
	u, err := url.Parse("//" + hosts[rand.IntN(len(hosts))])
	if err != nil || u.Hostname() == "" {
		return "", fmt.Errorf("%q is not a broker URL such as pulsar://host:6650", brokerURL)
	}
	usual := "6650"
	if scheme == "pulsar+ssl" {
		usual = "6651"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), usual)), nil
}
