package wire

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Type says which command a frame holds.
type Type uint32

// The command types that Culvert reads, writes or counts. Any other is relayed as it is.
const (
	Connect                     Type = 2
	Connected                   Type = 3
	Subscribe                   Type = 4
	Producer                    Type = 5
	Send                        Type = 6
	SendReceipt                 Type = 7
	SendError                   Type = 8
	Delivery                    Type = 9 // MESSAGE
	Ack                         Type = 10
	Flow                        Type = 11
	Unsubscribe                 Type = 12
	Success                     Type = 13
	Error                       Type = 14
	CloseProducer               Type = 15
	CloseConsumer               Type = 16
	ProducerSuccess             Type = 17
	Ping                        Type = 18
	Pong                        Type = 19
	PartitionedMetadata         Type = 21
	PartitionedMetadataResponse Type = 22
	Lookup                      Type = 23
	LookupResponse              Type = 24
	GetTopics                   Type = 32
	GetTopicsResponse           Type = 33
	GetSchema                   Type = 34
	GetSchemaResponse           Type = 35
	AuthChallenge               Type = 36
	AuthResponse                Type = 37
	GetOrCreateSchema           Type = 39
	GetOrCreateSchemaResponse   Type = 40
	NewTxn                      Type = 50
	ConnectCoordinator          Type = 62
	WatchTopics                 Type = 64
	WatchTopicsSuccess          Type = 65
	WatchTopicsUpdate           Type = 66
	WatchTopicsClose            Type = 67
	TopicMigrated               Type = 68
)

// kind is what is known about a command type.
type kind struct {
	name string
	// request and reply locate the id that pairs the two. At most one is set.
	request, reply Varint
	// subject locates the id of the producer, consumer or coordinator, as role says.
	role    Role
	subject Varint
	// last is the highest field that Culvert reads or edits, and lists are the
	// repeated fields below it.
	last  protowire.Number
	lists []Bytes
}

var kinds = [...]kind{
	Connect:                     {name: "CONNECT", last: 11},
	Connected:                   {name: "CONNECTED", last: 4},
	Subscribe:                   {name: "SUBSCRIBE", request: 5, role: OfConsumer, subject: 4, last: 17, lists: []Bytes{10}},
	Producer:                    {name: "PRODUCER", request: 3, role: OfProducer, subject: 2, last: 11, lists: []Bytes{6}},
	Send:                        {name: "SEND", role: OfProducer, subject: 1},
	SendReceipt:                 {name: "SEND_RECEIPT"},
	SendError:                   {name: "SEND_ERROR", role: OfProducer, subject: 1},
	Delivery:                    {name: "MESSAGE"},
	Ack:                         {name: "ACK", role: OfConsumer, subject: 1},
	Flow:                        {name: "FLOW", role: OfConsumer, subject: 1},
	Unsubscribe:                 {name: "UNSUBSCRIBE", request: 2, role: OfConsumer, subject: 1, last: 2},
	Success:                     {name: "SUCCESS", reply: 1, last: 1},
	Error:                       {name: "ERROR", reply: 1, last: 3},
	CloseProducer:               {name: "CLOSE_PRODUCER", request: 2, role: OfProducer, subject: 1, last: 4},
	CloseConsumer:               {name: "CLOSE_CONSUMER", request: 2, role: OfConsumer, subject: 1, last: 4},
	ProducerSuccess:             {name: "PRODUCER_SUCCESS", reply: 1, last: 6},
	Ping:                        {name: "PING"},
	Pong:                        {name: "PONG"},
	20:                          {name: "REDELIVER_UNACKNOWLEDGED_MESSAGES", role: OfConsumer, subject: 1},
	PartitionedMetadata:         {name: "PARTITIONED_METADATA", request: 2, last: 5},
	PartitionedMetadataResponse: {name: "PARTITIONED_METADATA_RESPONSE", reply: 2, last: 2},
	Lookup:                      {name: "LOOKUP", request: 2, last: 7},
	LookupResponse:              {name: "LOOKUP_RESPONSE", reply: 4, last: 8},
	25:                          {name: "CONSUMER_STATS", request: 1, role: OfConsumer, subject: 4, last: 4},
	26:                          {name: "CONSUMER_STATS_RESPONSE", reply: 1, last: 1},
	28:                          {name: "SEEK", request: 2, role: OfConsumer, subject: 1, last: 2},
	29:                          {name: "GET_LAST_MESSAGE_ID", request: 2, role: OfConsumer, subject: 1, last: 2},
	30:                          {name: "GET_LAST_MESSAGE_ID_RESPONSE", reply: 2, last: 2},
	GetTopics:                   {name: "GET_TOPICS_OF_NAMESPACE", request: 1, last: 1},
	GetTopicsResponse:           {name: "GET_TOPICS_OF_NAMESPACE_RESPONSE", reply: 1, last: 1},
	GetSchema:                   {name: "GET_SCHEMA", request: 1, last: 1},
	GetSchemaResponse:           {name: "GET_SCHEMA_RESPONSE", reply: 1, last: 1},
	AuthChallenge:               {name: "AUTH_CHALLENGE", last: 2},
	AuthResponse:                {name: "AUTH_RESPONSE", last: 2},
	GetOrCreateSchema:           {name: "GET_OR_CREATE_SCHEMA", request: 1, last: 2},
	GetOrCreateSchemaResponse:   {name: "GET_OR_CREATE_SCHEMA_RESPONSE", reply: 1, last: 1},
	NewTxn:                      {name: "NEW_TXN", request: 1, role: OfCoordinator, subject: 3, last: 3},
	51:                          {name: "NEW_TXN_RESPONSE", reply: 1, last: 1},
	52:                          {name: "ADD_PARTITION_TO_TXN", request: 1, role: OfCoordinator, subject: 3, last: 3},
	53:                          {name: "ADD_PARTITION_TO_TXN_RESPONSE", reply: 1, last: 1},
	54:                          {name: "ADD_SUBSCRIPTION_TO_TXN", request: 1, role: OfCoordinator, subject: 3, last: 3},
	55:                          {name: "ADD_SUBSCRIPTION_TO_TXN_RESPONSE", reply: 1, last: 1},
	56:                          {name: "END_TXN", request: 1, role: OfCoordinator, subject: 3, last: 3},
	57:                          {name: "END_TXN_RESPONSE", reply: 1, last: 1},
	ConnectCoordinator:          {name: "TC_CLIENT_CONNECT_REQUEST", request: 1, role: OfCoordinator, subject: 2, last: 2},
	63:                          {name: "TC_CLIENT_CONNECT_RESPONSE", reply: 1, last: 1},
	WatchTopics:                 {name: "WATCH_TOPIC_LIST", request: 1, last: 2},
	WatchTopicsSuccess:          {name: "WATCH_TOPIC_LIST_SUCCESS", reply: 1, last: 2},
	WatchTopicsUpdate:           {name: "WATCH_TOPIC_UPDATE"},
	WatchTopicsClose:            {name: "WATCH_TOPIC_LIST_CLOSE", request: 1, last: 2},
	TopicMigrated:               {name: "TOPIC_MIGRATED", role: OfProducer, subject: 1, last: 4},
}

func (t Type) kind() *kind {
	if int(t) >= len(kinds) {
		return &kinds[0]
	}
	return &kinds[t]
}

// String returns the name that the protocol gives the type.
func (t Type) String() string {
	if name := t.kind().name; name != "" {
		return name
	}
	return "command " + strconv.Itoa(int(t))
}

// Bulk reports whether the command carries messages or tells of their progress.
// Culvert acts on none of those.
func (t Type) Bulk() bool {
	return t == Send || t == SendReceipt || t == Delivery || t == Ack || t == Flow
}

// RequestField returns the field of a request's id, or zero if t is no request.
func (t Type) RequestField() Varint { return t.kind().request }

// ReplyField returns the field in which a reply names its request, or zero if t is no reply.
func (t Type) ReplyField() Varint { return t.kind().reply }

// RequestID returns the id under which a request will be answered.
func (c Command) RequestID() uint64 { return c.Body.Uint(c.Type.RequestField()) }

// ReplyID returns the id of the request that a reply answers.
func (c Command) ReplyID() uint64 { return c.Body.Uint(c.Type.ReplyField()) }
