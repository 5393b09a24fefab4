package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/buffer/buffertest"
)

// The scans are checked against kmsg, in every version, on seeded random
// messages that are cut into chunks at random places.

type message interface {
	Key() int16
	MaxVersion() int16
	SetVersion(int16)
	GetVersion() int16
	AppendTo([]byte) []byte
}

type dice struct{ *rand.Rand }

func eachVersion(t *testing.T, kind message, check func(t *testing.T, d dice, version int16)) {
	t.Helper()
	for version := range kind.MaxVersion() + 1 {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			d := dice{rand.New(rand.NewPCG(1, uint64(version)))}
			for range 50 {
				check(t, d, version)
			}
		})
	}
}

func (d dice) bytes(most int) []byte {
	b := make([]byte, d.IntN(most+1))
	for i := range b {
		b[i] = byte(d.Uint32())
	}
	return b
}

func (d dice) topic(i int) (string, [16]byte) {
	return fmt.Sprint("topic-", i), [16]byte{byte(i), 7, 15: byte(d.Uint32())}
}

func (d dice) body(m message) Body { return d.chop(APIOf(m), m.AppendTo(nil)) }

func (d dice) chop(api API, encoded []byte) Body {
	var pieces [][]byte
	for len(encoded) > 0 {
		n := 1 + d.IntN(min(len(encoded), 40))
		pieces, encoded = append(pieces, slices.Clone(encoded[:n])), encoded[n:]
	}
	return Body{API: api, Frame: buffertest.FrameOf(pieces...)}
}

func written(write func(*buffer.Message)) []byte {
	m := buffer.NewMessage()
	defer m.Release()
	write(m)
	var all []byte
	for _, piece := range m.Pieces(nil) {
		all = append(all, piece.Bytes...)
	}
	return all
}

func expect(t *testing.T, got []byte, want message) {
	t.Helper()
	if encoded := want.AppendTo(nil); !bytes.Equal(got, encoded) {
		t.Fatalf("%+v\n got %x\nwant %x", want, got, encoded)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (d dice) produce(version int16) *kmsg.ProduceRequest {
	req := &kmsg.ProduceRequest{Version: version, Acks: -1, TimeoutMillis: d.Int32()}
	if d.IntN(2) == 0 {
		req.TransactionID = new("txn")
	}
	for i := range 1 + d.IntN(3) {
		var topic kmsg.ProduceRequestTopic
		topic.Topic, topic.TopicID = d.topic(i)
		for p := range 1 + d.Int32N(3) {
			batch := kmsg.RecordBatch{Magic: int8(1 + d.IntN(2)), ProducerID: d.Int64N(3) - 1, Records: d.bytes(300)}
			partition := kmsg.ProduceRequestTopicPartition{Partition: p, Records: batch.AppendTo(nil)}
			partition.UnknownTags.Set(9, d.bytes(5))
			topic.Partitions = append(topic.Partitions, partition)
		}
		req.Topics = append(req.Topics, topic)
	}
	return req
}

func TestProduceRequest(t *testing.T) {
	eachVersion(t, new(kmsg.ProduceRequest), func(t *testing.T, d dice, version int16) {
		req := d.produce(version)
		var scanned ProduceRequest
		must(t, scanned.Scan(d.body(req)))
		expect(t, written(scanned.AppendWhole), req)

		var indexes []int
		part, next := *req, 0
		part.Topics = nil
		for _, topic := range req.Topics {
			all := topic.Partitions
			topic.Partitions = nil
			for _, p := range all {
				want := p.Records[16] == 2 && int64(binary.BigEndian.Uint64(p.Records[43:])) >= 0
				if (scanned.Batches[next].Producer == Idempotent) != want {
					t.Fatalf("batch %d: idempotent is not %v", next, want)
				}
				if d.IntN(2) == 0 {
					indexes, topic.Partitions = append(indexes, next), append(topic.Partitions, p)
				}
				next++
			}
			if topic.Partitions != nil {
				part.Topics = append(part.Topics, topic)
			}
		}
		expect(t, written(func(m *buffer.Message) { scanned.AppendSome(m, indexes) }), &part)
	})
}

func TestProduceResponseLosesOnlyItsTags(t *testing.T) {
	eachVersion(t, new(kmsg.ProduceResponse), func(t *testing.T, d dice, version int16) {
		good, failed := kmsg.NewProduceResponseTopicPartition(), kmsg.NewProduceResponseTopicPartition()
		good.BaseOffset, good.LogAppendTime, good.LogStartOffset = d.Int64(), d.Int64(), d.Int64()
		good.ErrorRecords = []kmsg.ProduceResponseTopicPartitionErrorRecord{{RelativeOffset: 3, ErrorMessage: new("why")}}
		failed.Partition, failed.ErrorCode, failed.BaseOffset = 1, 6, -1
		topic := kmsg.ProduceResponseTopic{Partitions: []kmsg.ProduceResponseTopicPartition{good, failed}}
		topic.Topic, topic.TopicID = d.topic(0)
		clean := &kmsg.ProduceResponse{Version: version, ThrottleMillis: 40, Topics: []kmsg.ProduceResponseTopic{topic}}

		hinted := *clean
		failed.CurrentLeader.LeaderID, failed.CurrentLeader.LeaderEpoch = 102, 5
		topic.Partitions = []kmsg.ProduceResponseTopicPartition{good, failed}
		hinted.Topics, hinted.Brokers = []kmsg.ProduceResponseTopic{topic}, []kmsg.ProduceResponseBroker{{NodeID: 102, Host: "real"}}

		var results []Produced
		throttle, err := ScanProduceResponse(d.body(&hinted), func(p Produced) { results = append(results, p) })
		must(t, err)
		if want := (Leader{102, 5}); version >= 10 && results[1].Leader != want {
			t.Fatalf("the hint is %v, want %v", results[1].Leader, want)
		}
		results[1].Details = nil
		expect(t, written(func(m *buffer.Message) { m.B = AppendProduceResponse(m.B, APIOf(clean), results, throttle, nil) }), clean)
	})
}

func (d dice) fetch(version int16) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.IsolationLevel = version, d.Int32(), d.Int32(), d.Int32(), 1
	for i := range d.IntN(3) {
		var topic kmsg.FetchRequestTopic
		topic.Topic, topic.TopicID = d.topic(i)
		for n := range 1 + d.Int32N(3) {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.FetchOffset, p.PartitionMaxBytes = n, d.Int64(), d.Int32()
			p.CurrentLeaderEpoch, p.LastFetchedEpoch = d.Int32(), d.Int32()
			topic.Partitions = append(topic.Partitions, p)
		}
		req.Topics = append(req.Topics, topic)
	}
	return req
}

func TestFetchRequest(t *testing.T) {
	eachVersion(t, new(kmsg.FetchRequest), func(t *testing.T, d dice, version int16) {
		plain := d.fetch(version)
		rich := *plain
		rich.ReplicaID, rich.ReplicaState.ID, rich.Rack, rich.SessionID, rich.SessionEpoch = 4, 4, "theirs", 77, 3
		rich.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "gone", Partitions: []int32{1, 2}}}
		var scanned FetchRequest
		must(t, scanned.Scan(d.body(&rich)))
		if scanned.ReplicaID != 4 || version >= 7 && (scanned.SessionID != 77 || scanned.SessionEpoch != 3 || len(scanned.Forgotten) != 2) {
			t.Fatalf("scanned %+v", scanned)
		}
		plain.Rack, plain.SessionID, plain.SessionEpoch, plain.ForgottenTopics = rich.Rack, 77, 3, rich.ForgottenTopics
		expect(t, written(func(m *buffer.Message) { scanned.Append(m, APIOf(plain)) }), plain)
	})
}

func (d dice) fetched(version int16) *kmsg.FetchResponse {
	resp := &kmsg.FetchResponse{Version: version, ThrottleMillis: d.Int32(), SessionID: d.Int32()}
	for i := range d.IntN(3) {
		var topic kmsg.FetchResponseTopic
		topic.Topic, topic.TopicID = d.topic(i)
		for n := range 1 + d.Int32N(3) {
			p := kmsg.NewFetchResponseTopicPartition()
			p.Partition, p.HighWatermark, p.LastStableOffset, p.LogStartOffset = n, d.Int64(), d.Int64(), d.Int64()
			p.RecordBatches, p.AbortedTransactions = d.bytes(d.IntN(2)*300), []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
			if len(p.RecordBatches) > 0 {
				p.AbortedTransactions = append(p.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: 1, FirstOffset: 2})
			}
			if d.IntN(2) == 0 {
				p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = d.Int32(), d.Int64()
			}
			if d.IntN(2) == 0 {
				p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = d.Int32(), d.Int32()
			}
			topic.Partitions = append(topic.Partitions, p)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func TestFetchResponse(t *testing.T) {
	eachVersion(t, new(kmsg.FetchResponse), func(t *testing.T, d dice, version int16) {
		resp := d.fetched(version)
		if version >= 16 {
			resp.Brokers = []kmsg.FetchResponseBroker{{NodeID: 102, Host: "real", Port: 1}}
		}
		header, partitions, err := ScanFetchResponse(nil, d.body(resp))
		must(t, err)
		if version >= 16 {
			resp.Brokers = []kmsg.FetchResponseBroker{{Host: "virtual", Port: 2}}
		}
		expect(t, written(func(m *buffer.Message) {
			AppendFetchResponse(m, APIOf(resp), header, partitions, []Endpoint{{Host: "virtual", Port: 2}})
		}), resp)
	})
}

func TestNextOffsetEndsAtTheLastWholeBatch(t *testing.T) {
	var records []byte
	for _, first := range []int64{10, 15} {
		batch := kmsg.RecordBatch{FirstOffset: first, Length: 49 + 20, Magic: 2, LastOffsetDelta: 4, Records: make([]byte, 20)}
		records = batch.AppendTo(records)
	}
	frame := dice{rand.New(rand.NewPCG(1, 1))}.chop(API{}, records).Frame
	for size, want := range map[int]int64{0: -1, 80: -1, 81: 15, 161: 15, 162: 20} {
		if got := (&Fetched{Frame: frame, Records: Span{0, size}}).NextOffset(); got != want {
			t.Errorf("%d bytes give %d, want %d", size, got, want)
		}
	}
}

// scanAll runs each scan, and writes out again whatever it accepts.
func scanAll(version int16, data []byte) (accepted int) {
	produce := Body{API: API{kmsg.Produce.Int16(), version % 14}, Frame: buffertest.FrameOf(data[:len(data)/2], data[len(data)/2:])}
	fetch := Body{API: API{kmsg.Fetch.Int16(), version % 19}, Frame: produce.Frame}
	m := buffer.NewMessage()
	defer m.Release()
	if r := new(ProduceRequest); r.Scan(produce) == nil {
		r.AppendWhole(m)
		accepted++
	}
	if _, err := ScanProduceResponse(produce, func(Produced) {}); err == nil {
		accepted++
	}
	if r := new(FetchRequest); r.Scan(fetch) == nil {
		r.Append(m, fetch.API)
		accepted++
	}
	if header, partitions, err := ScanFetchResponse(nil, fetch); err == nil {
		AppendFetchResponse(m, fetch.API, header, partitions, nil)
		for _, p := range partitions {
			p.NextOffset()
		}
		accepted++
	}
	m.Pieces(nil)
	return accepted
}

func TestEveryTruncationIsRefused(t *testing.T) {
	eachVersion(t, new(kmsg.ProduceRequest), func(t *testing.T, d dice, version int16) {
		req := d.produce(version)
		whole := req.AppendTo(nil)
		if err := new(ProduceRequest).Scan(d.chop(APIOf(req), whole[:d.IntN(len(whole))])); !errors.Is(err, ErrMalformed) {
			t.Fatalf("got %v", err)
		}
	})
}

func FuzzScans(f *testing.F) {
	d := dice{rand.New(rand.NewPCG(1, 1))}
	for _, version := range []int16{3, 12, 13} {
		f.Add(uint8(version), d.produce(version).AppendTo(nil))
		f.Add(uint8(version), d.fetch(version).AppendTo(nil))
		f.Add(uint8(version), d.fetched(version).AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, version uint8, data []byte) {
		if scanAll(int16(version), data) > 0 && len(data) < 2 {
			t.Fatal("accepted a body shorter than any message")
		}
	})
}

func FuzzReadRequest(f *testing.F) {
	f.Add(kmsg.NewRequestFormatter(kmsg.FormatterClientID("me")).AppendRequest(nil, &kmsg.MetadataRequest{Version: 12}, 7))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := ReadRequest(buffertest.FrameOf(data))
		if err != nil {
			return
		}
		if r.Offset > len(data) || r.Correlation != int32(binary.BigEndian.Uint32(data[8:])) || !bytes.HasPrefix(data[14:], r.ClientID) {
			t.Fatalf("read %+v", r)
		}
	})
}

func TestOnlyANameThatBrokersAcceptIsPassedOn(t *testing.T) {
	for name, accepted := range map[string]bool{"a": true, "a-1.b": true, "a-": false, "": false, strings.Repeat("a", 256): true, strings.Repeat("a", 257): false} {
		for _, s := range []Software{{name, "1"}, {"a", name}} {
			if got := s.Checked() == s; got != accepted {
				t.Errorf("%q is passed on: %t", s, got)
			}
		}
	}
}
