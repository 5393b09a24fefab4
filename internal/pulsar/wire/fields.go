package wire

// Fields of CONNECT.
const (
	ConnectClientVersion     Bytes  = 1
	ConnectLegacyAuthMethod  Varint = 2
	ConnectAuthData          Bytes  = 3
	ConnectProtocolVersion   Varint = 4
	ConnectAuthMethod        Bytes  = 5
	ConnectBroker            Bytes  = 6 // The schema calls it proxy_to_broker_url.
	ConnectOriginalPrincipal Bytes  = 7
	ConnectOriginalAuthData  Bytes  = 8
	ConnectOriginalMethod    Bytes  = 9
	ConnectFeatures          Bytes  = 10
	ConnectKeepAlive         Varint = 11 // PIP-163 proposes it, in seconds.
	ConnectProxyVersion      Bytes  = 11 // PIP-250 added it.
)

// Fields of CONNECTED.
const (
	ConnectedServerVersion   Bytes  = 1
	ConnectedProtocolVersion Varint = 2
	ConnectedMaxMessageSize  Varint = 3
	ConnectedFeatures        Bytes  = 4
)

// Fields of the feature flags in CONNECT and CONNECTED.
const (
	FeatureAuthRefresh          Varint = 1
	FeatureTopicWatchers        Varint = 4
	FeatureScalableTopics       Varint = 8
	FeatureCoordinatorDiscovery Varint = 9
)

// Fields of AUTH_CHALLENGE and AUTH_RESPONSE, and of the AuthData inside them.
const (
	AuthVersion         Bytes  = 1
	AuthPayload         Bytes  = 2
	AuthProtocolVersion Varint = 3

	AuthPayloadMethod Bytes = 1
	AuthPayloadData   Bytes = 2
)

// Fields of LOOKUP. PARTITIONED_METADATA starts with the same topic.
const (
	LookupTopic             Bytes  = 1
	LookupAuthoritative     Varint = 3
	LookupOriginalPrincipal Bytes  = 4
	LookupOriginalAuthData  Bytes  = 5
	LookupOriginalMethod    Bytes  = 6
	LookupListener          Bytes  = 7
)

// Fields of LOOKUP_RESPONSE.
const (
	FoundURL           Bytes  = 1
	FoundTLSURL        Bytes  = 2
	FoundOutcome       Varint = 3
	FoundAuthoritative Varint = 5
	FoundError         Varint = 6
	FoundMessage       Bytes  = 7
	FoundThroughProxy  Varint = 8
)

// Values of FoundOutcome. Any other is a redirect.
const (
	OutcomeConnect = 1
	OutcomeFailed  = 2
)

// Fields of PARTITIONED_METADATA and its response.
const (
	PartitionsOriginalPrincipal Bytes = 3
	PartitionsOriginalAuthData  Bytes = 4
	PartitionsOriginalMethod    Bytes = 5

	PartitionsFailed  Varint = 3
	PartitionsError   Varint = 4
	PartitionsMessage Bytes  = 5
)

// Fields of GET_SCHEMA_RESPONSE and GET_OR_CREATE_SCHEMA_RESPONSE.
const (
	SchemaError   Varint = 2
	SchemaMessage Bytes  = 3
)

// SendErrorCode is a field of SEND_ERROR.
const SendErrorCode Varint = 3

// NewSchemaTopic is a field of GET_OR_CREATE_SCHEMA.
const NewSchemaTopic Bytes = 2

// WatcherID is a field of WATCH_TOPIC_LIST and WATCH_TOPIC_LIST_CLOSE.
const WatcherID Varint = 2

// Fields of PRODUCER and PRODUCER_SUCCESS.
const (
	ProducerTopic      Bytes  = 1
	ProducerID         Varint = 2
	ProducerName       Bytes  = 4
	ProducerEpoch      Varint = 8
	ProducerNamedByApp Varint = 9 // The schema calls it user_provided_producer_name, true by default.
	ProducerAccessMode Varint = 10
	ProducerTopicEpoch Varint = 11

	ProducerSuccessName       Bytes  = 2
	ProducerSuccessTopicEpoch Varint = 5
	ProducerSuccessReady      Varint = 6 // It is false while the producer waits for exclusive access.
)

// Values of ProducerAccessMode. The others ask for exclusive access.
const (
	AccessShared  = 0
	AccessFencing = 3
)

// Fields of SUBSCRIBE, of its KeySharedMeta and of a hash range.
const (
	SubscribeTopic        Bytes  = 1
	SubscribeSubscription Bytes  = 2
	SubscribeType         Varint = 3
	SubscribeConsumerID   Varint = 4
	SubscribeName         Bytes  = 6
	SubscribeKeyShared    Bytes  = 17

	KeySharedSticky Varint = 1
	KeySharedRanges Bytes  = 3

	RangeStart Varint = 1
	RangeEnd   Varint = 2
)

// The values of SubscribeType that Culvert tells apart.
const (
	SubExclusive = 0
	SubFailover  = 2
	SubKeyShared = 3
)

// Fields of UNSUBSCRIBE, CLOSE_PRODUCER and CLOSE_CONSUMER.
// Only a broker sets the URLs.
const (
	CloseID     Varint = 1
	CloseURL    Bytes  = 3
	CloseTLSURL Bytes  = 4
)

// Fields of TOPIC_MIGRATED. The URLs are the other cluster's service URLs.
const (
	MigratedConsumer Varint = 2 // It is false for a producer.
	MigratedURL      Bytes  = 3
	MigratedTLSURL   Bytes  = 4
)

// Fields of a transaction coordinator's responses.
const (
	TxnCoordinator Varint = 3
	TxnError       Varint = 4
	TxnMessage     Bytes  = 5
)

// Fields of ERROR.
const (
	ErrorCode    Varint = 2
	ErrorMessage Bytes  = 3
)
