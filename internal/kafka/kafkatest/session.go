package kafkatest

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Session is a consumer's side of a fetch session (KIP-227). The zero value asks for a new one.
type Session struct {
	// ID is zero until the broker grants a session.
	ID    int32
	epoch int32
	known Offsets
}

// Fetch is [Topic.Fetch] that names only what has changed since the last one.
func (s *Session) Fetch(topic *Topic, position Offsets) *kmsg.FetchRequest {
	changed := maps.Clone(position)
	forgotten := kmsg.FetchRequestForgottenTopic{Topic: topic.Name, TopicID: topic.ID}
	for p, known := range s.known {
		if offset, wanted := position[p]; !wanted {
			forgotten.Partitions = append(forgotten.Partitions, p)
		} else if offset == known {
			delete(changed, p)
		}
	}
	s.known = maps.Clone(position)

	request := topic.Fetch(changed)
	request.SessionID, request.SessionEpoch = s.ID, s.epoch
	if len(changed) == 0 {
		request.Topics = nil
	}
	if len(forgotten.Partitions) > 0 {
		request.ForgottenTopics = append(request.ForgottenTopics, forgotten)
	}
	return request
}

// Answered must follow each Fetch.
func (s *Session) Answered(response kmsg.Response) {
	if s.ID, s.epoch = response.(*kmsg.FetchResponse).SessionID, s.epoch+1; s.ID == 0 {
		*s = Session{}
	}
}
