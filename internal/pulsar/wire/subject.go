package wire

import "strconv"

// Role is what a client's command can be about.
type Role uint8

// The roles. Most commands have NoRole.
const (
	NoRole Role = iota
	OfProducer
	OfConsumer
	OfCoordinator // A coordinator is one of transactions.
)

// Subject names a producer, a consumer or a transaction coordinator within one
// connection. All commands about it must reach the same broker.
type Subject struct {
	Role Role
	ID   uint64
}

// Subject returns what the command is about, or the zero Subject.
func (c Command) Subject() Subject {
	k := c.Type.kind()
	switch {
	case c.Type == TopicMigrated && c.Body.Bool(MigratedConsumer, false):
		return Subject{OfConsumer, c.Body.Uint(k.subject)}
	case k.role == NoRole:
		return Subject{}
	}
	return Subject{k.role, c.Body.Uint(k.subject)}
}

// Close returns the command that closes a producer or consumer. Either side may send it.
func (s Subject) Close(requestID uint64) Command {
	cmd := Command{Type: CloseProducer, Body: Message{}.WithUint(CloseID, s.ID)}
	if s.Role == OfConsumer {
		cmd.Type = CloseConsumer
	}
	return cmd.WithID(requestID)
}

// Topic returns the topic whose owner must get the command. It is empty for a
// command that names none.
func (c Command) Topic() string {
	switch c.Type {
	case Producer:
		return FullTopic(c.Body.Text(ProducerTopic))
	case Subscribe:
		return FullTopic(c.Body.Text(SubscribeTopic))
	case GetOrCreateSchema:
		return FullTopic(c.Body.Text(NewSchemaTopic))
	default:
	}
	if subject := c.Subject(); subject.Role == OfCoordinator {
		return "persistent://pulsar/system/transaction_coordinator_assign" + partitionInfix + strconv.FormatUint(subject.ID, 10)
	}
	return ""
}
