package wire

import "strings"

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
