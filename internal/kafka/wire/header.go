// Package wire reads and writes Kafka's frames. kmsg is the codec for all but
// Produce and Fetch, which are scanned here so that their records stay where
// they were read. The package knows nothing of routing.
package wire

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
)

const (
	// MaxPartitions bounds the partitions in one Produce or Fetch.
	MaxPartitions = 200_000
	// MaxDecodedBytes bounds a request that is decoded into structs, since those
	// can take many times its size.
	MaxDecodedBytes = 16 << 20
	// Swell estimates how many times its size an answer takes while it is decoded
	// and encoded again.
	Swell = 8

	maxStringBytes = math.MaxInt16
)

// Topic is a topic as a request names it: by name, or by id in newer versions.
type Topic struct {
	Name string
	ID   [16]byte
}

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     Topic
	Partition int32
}

// Leader is a partition's leader and its epoch. Either is -1 when unknown.
type Leader struct{ ID, Epoch int32 }

// NoLeader is the Leader of a response that gives no hint.
var NoLeader = Leader{ID: -1, Epoch: -1}

// Endpoint is a broker as a client is told of it.
type Endpoint struct {
	ID   int32
	Host string
	Port int32
	Rack string
}

// WithEndpoint adds an endpoint to those that lack it.
func WithEndpoint(endpoints []Endpoint, e Endpoint) []Endpoint {
	if slices.Contains(endpoints, e) {
		return endpoints
	}
	return append(endpoints, e)
}

// API is one version of one kind of request.
type API struct{ Key, Version int16 }

// APIOf returns the API of a request or response.
func APIOf(m interface {
	Key() int16
	GetVersion() int16
},
) API {
	return API{Key: m.Key(), Version: m.GetVersion()}
}

// Name returns the name of the API's key.
func (a API) Name() string { return kmsg.NameForKey(a.Key) }

func (a API) String() string { return fmt.Sprintf("%s v%d", a.Name(), a.Version) }

// flexibleFrom holds each key's first version with compact fields (KIP-482).
var flexibleFrom = func() (from [kmsg.MaxKey + 1]int16) {
	for key := range from {
		from[key] = math.MaxInt16
		if r := kmsg.RequestForKey(int16(key)); r != nil {
			for v := r.MaxVersion(); v >= 0; v-- {
				r.SetVersion(v)
				if r.IsFlexible() {
					from[key] = v
				}
			}
		}
	}
	return from
}()

func (a API) flexible() bool { return a.Version >= flexibleFrom[a.Key] }

// taggedResponse is false for ApiVersions, whose header a client must be able
// to read before it knows any versions.
func (a API) taggedResponse() bool { return a.flexible() && a.Key != kmsg.ApiVersions.Int16() }

// Body is what follows a header. It is valid while its frame is held.
type Body struct {
	API
	Frame  *buffer.Frame
	Offset int
}

func (b Body) scanner() scanner {
	return scanner{frame: b.Frame, offset: b.Offset, window: b.Frame.At(b.Offset), flexible: b.flexible()}
}

// Request is a client's request with its header read.
type Request struct {
	Body
	Correlation int32
	// ClientID points into the frame.
	ClientID []byte
}

// ReadRequest reads a request's header.
func ReadRequest(f *buffer.Frame) (Request, error) {
	s := scanner{frame: f}
	s.skip(buffer.PrefixBytes)
	r := Request{Body: Body{API: API{Key: s.int16(), Version: s.int16()}, Frame: f}, Correlation: s.int32()}
	if r.Key < 0 || r.Key > kmsg.MaxKey {
		return r, fmt.Errorf("unknown API key %d; this is no Kafka client, or a newer one that ignores ApiVersions", r.Key)
	}
	id := s.string()
	s.flexible = r.flexible()
	s.tags(nil)
	if s.bad {
		return r, fmt.Errorf("request header: %w; this is probably no Kafka client", ErrMalformed)
	}
	r.ClientID, r.Offset = f.Bytes(id.From, id.To), s.offset
	return r, nil
}

// ReadResponse reads the header of the response to a request.
func ReadResponse(f *buffer.Frame, api API, correlation int32) (Body, error) {
	s := scanner{frame: f, flexible: api.taggedResponse()}
	s.skip(buffer.PrefixBytes)
	got := s.int32()
	if got != correlation && !s.bad {
		return Body{}, fmt.Errorf("response to request %d where %d was due", got, correlation)
	}
	s.tags(nil)
	return Body{API: api, Frame: f, Offset: s.offset}, s.err()
}

// DecodeRequest decodes a copy of the body, so the result outlives the frame.
func (b Body) DecodeRequest() (kmsg.Request, error) {
	if size := b.Frame.Len() - b.Offset; size > MaxDecodedBytes {
		return nil, fmt.Errorf("%v of %d bytes exceeds the limit of %d for requests without records", b.API, size, MaxDecodedBytes)
	}
	r := kmsg.RequestForKey(b.Key)
	r.SetVersion(b.Version)
	return r, b.decode(r)
}

// DecodeResponse decodes a copy of the body, so the result outlives the frame.
func (b Body) DecodeResponse() (kmsg.Response, error) {
	r := kmsg.ResponseForKey(b.Key)
	s := b.scanner()
	code := s.int16()
	if b.Key == kmsg.ApiVersions.Int16() && code != 0 {
		// A broker that refuses the version answers in version 0 (KIP-511). Any
		// other refusal is of no more use than its code.
		r.SetVersion(0)
		_ = b.decode(r)
		return r, nil
	}
	r.SetVersion(b.Version)
	return r, b.decode(r)
}

func (b Body) decode(into interface{ ReadFrom([]byte) error }) error {
	readFrom := into.ReadFrom
	if b.Key == kmsg.FindCoordinator.Int16() {
		// It is all short strings, which cost far less if they share the copy. Whoever
		// keeps one must clone it.
		readFrom = into.(kmsg.UnsafeReadFrom).UnsafeReadFrom
	}
	if readFrom(b.Frame.Copy(b.Offset, b.Frame.Len())) != nil {
		return fmt.Errorf("%v: %w", b.API, ErrMalformed)
	}
	return nil
}

// NewRequest starts a request. Append its body, then call SealRequest.
func NewRequest(api API, clientID string) *buffer.Message {
	e := encoder{buffer.NewMessage(), api.flexible()}
	e.int32(0)
	e.int16(api.Key)
	e.int16(api.Version)
	e.int32(0)
	e.B = kbin.AppendString(e.B, clientID)
	e.noTags()
	return e.Message
}

// SealRequest fills in a request's size and correlation id.
func SealRequest(m *buffer.Message, correlation int32) {
	binary.BigEndian.PutUint32(m.B[8:], uint32(correlation))
	Seal(m)
}

// NewResponse starts a response. Append its body, then call Seal.
func NewResponse(api API, correlation int32) *buffer.Message {
	e := encoder{buffer.NewMessage(), api.taggedResponse()}
	e.int32(0)
	e.int32(correlation)
	e.noTags()
	return e.Message
}

// Seal fills in a message's size.
func Seal(m *buffer.Message) {
	binary.BigEndian.PutUint32(m.B, uint32(m.Len()-buffer.PrefixBytes))
}

// Text returns a nullable string of kmsg, or "" for null.
func Text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// Optional is the inverse of Text.
func Optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// Millis converts a time on the wire, in which a negative one means none.
func Millis(ms int32) time.Duration { return time.Duration(max(ms, 0)) * time.Millisecond }
