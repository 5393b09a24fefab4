package wire

import (
	"fmt"
	"math"
	"strconv"
)

const (
	// ProtocolVersion is what Culvert states in the commands that it originates.
	ProtocolVersion = 19
	// Handshake is the request id of the ERROR that refuses a CONNECT.
	Handshake = math.MaxUint64
	// RefreshChallenge is the challenge that asks a client for a fresh credential.
	RefreshChallenge = "PulsarAuthRefresh"
)

// Code is a ServerError.
type Code uint64

// The codes that Culvert sends or reacts to.
const (
	MetadataError       Code = 1
	PersistenceError    Code = 2
	AuthenticationError Code = 3
	AuthorizationError  Code = 4
	ConsumerBusy        Code = 5
	ServiceNotReady     Code = 6
	ConsumerNotFound    Code = 13
	TooManyRequests     Code = 14
	ProducerBusy        Code = 16
	ConsumerAssignError Code = 19
	CoordinatorNotFound Code = 20
	NotAllowedError     Code = 22
	ProducerFenced      Code = 25
)

var codeNames = [...]string{
	"UnknownError", "MetadataError", "PersistenceError", "AuthenticationError", "AuthorizationError",
	"ConsumerBusy", "ServiceNotReady", "ProducerBlockedQuotaExceededError", "ProducerBlockedQuotaExceededException", "ChecksumError",
	"UnsupportedVersionError", "TopicNotFound", "SubscriptionNotFound", "ConsumerNotFound", "TooManyRequests",
	"TopicTerminatedError", "ProducerBusy", "InvalidTopicName", "IncompatibleSchema", "ConsumerAssignError",
	"TransactionCoordinatorNotFound", "InvalidTxnStatus", "NotAllowedError", "TransactionConflict", "TransactionNotFound",
	"ProducerFenced",
}

// String returns the name that the protocol gives the code.
func (c Code) String() string {
	if c < Code(len(codeNames)) {
		return codeNames[c]
	}
	return "ServerError" + strconv.FormatUint(uint64(c), 10)
}

// Refusal is an error as it travels in the protocol.
type Refusal struct {
	Code    Code
	Message string
}

func (r *Refusal) Error() string { return fmt.Sprintf("%v: %s", r.Code, r.Message) }

// Refusal returns the error that a reply carries, or nil.
func (c Command) Refusal() *Refusal {
	var code Varint
	var message Bytes
	switch {
	case c.Type == Error:
		code, message = ErrorCode, ErrorMessage
	case c.Type == LookupResponse && c.Body.Uint(FoundOutcome) == OutcomeFailed:
		code, message = FoundError, FoundMessage
	case c.Type == PartitionedMetadataResponse && c.Body.Bool(PartitionsFailed, false):
		code, message = PartitionsError, PartitionsMessage
	default:
		return nil
	}
	return &Refusal{Code(c.Body.Uint(code)), c.Body.Text(message)}
}

// Reply encodes the refusal in the command that a client expects in answer to
// a request of the given type.
func (r *Refusal) Reply(request Type, id uint64) Command {
	reply, code, message := Command{Type: Error}, ErrorCode, ErrorMessage
	switch request {
	case Lookup:
		reply, code, message = Command{LookupResponse, Message{}.WithUint(FoundOutcome, OutcomeFailed)}, FoundError, FoundMessage
	case PartitionedMetadata:
		reply, code, message = Command{PartitionedMetadataResponse, Message{}.WithBool(PartitionsFailed, true)}, PartitionsError, PartitionsMessage
	case GetSchema:
		reply, code, message = Command{Type: GetSchemaResponse}, SchemaError, SchemaMessage
	case GetOrCreateSchema:
		reply, code, message = Command{Type: GetOrCreateSchemaResponse}, SchemaError, SchemaMessage
	default:
	}
	reply.Body = reply.Body.WithUint(code, uint64(r.Code)).WithText(message, r.Message)
	return reply.WithID(id)
}

// Unreachable returns the answer to a request whose broker could not be reached
// or was lost. It makes the client look for that broker again.
func Unreachable(request Type, id uint64, subject Subject, message string) Command {
	if subject.Role != OfCoordinator || request == ConnectCoordinator {
		return (&Refusal{ServiceNotReady, message}).Reply(request, id)
	}
	body := Message{}.WithUint(TxnCoordinator, subject.ID).WithUint(TxnError, uint64(CoordinatorNotFound)).WithText(TxnMessage, message)
	return Command{request + 1, body}.WithID(id) // Each response type follows that of its request.
}

// WithID returns a request or reply with its request id set.
func (c Command) WithID(id uint64) Command {
	return Command{c.Type, c.Body.WithUint(max(c.Type.RequestField(), c.Type.ReplyField()), id)}
}

// NewConnect returns a CONNECT. An empty method means no credentials.
func NewConnect(clientVersion, method, credential string) Command {
	body := Message{}.WithText(ConnectClientVersion, clientVersion).WithUint(ConnectProtocolVersion, ProtocolVersion)
	if method != "" {
		body = body.WithText(ConnectAuthMethod, method).WithText(ConnectAuthData, credential)
	}
	return Command{Connect, body}
}

// NewAuth returns an AUTH_CHALLENGE or AUTH_RESPONSE.
func NewAuth(t Type, method, data string) Command {
	payload := Message{}.WithText(AuthPayloadMethod, method).WithText(AuthPayloadData, data)
	return Command{t, Message{}.WithText(AuthVersion, "Culvert").WithMessage(AuthPayload, payload).WithUint(AuthProtocolVersion, ProtocolVersion)}
}

// NewLookup returns a LOOKUP.
func NewLookup(id uint64, topic string, authoritative bool) Command {
	return Command{Lookup, Message{}.WithText(LookupTopic, topic).WithBool(LookupAuthoritative, authoritative)}.WithID(id)
}
