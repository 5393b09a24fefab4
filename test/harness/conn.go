package harness

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Conn is a Kafka client of one connection that never retries, redials or
// looks anything up, so it hides no fault.
type Conn struct {
	conn        net.Conn
	format      *kmsg.RequestFormatter
	correlation int32
}

// Dial opens a Conn that is closed with the test.
func Dial(t testing.TB, addr, clientID string) *Conn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	Check(t, err)
	return NewConn(t, conn, clientID)
}

// NewConn makes a Conn of a connection, which is closed with the test.
func NewConn(t testing.TB, conn net.Conn, clientID string) *Conn {
	t.Cleanup(func() { _ = conn.Close() })
	return &Conn{conn: conn, format: kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID))}
}

// Close closes the connection.
func (c *Conn) Close() { _ = c.conn.Close() }

// Request sends a request in the version it has and reads the response. It
// makes Conn a kmsg.Requestor: request.RequestWith(ctx, conn).
func (c *Conn) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	deadline, _ := ctx.Deadline()
	_ = c.conn.SetDeadline(deadline)
	c.correlation++
	if _, err := c.conn.Write(c.format.AppendRequest(nil, request, c.correlation)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(c.conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := kbin.Reader{Src: make([]byte, size)}
	if _, err := io.ReadFull(c.conn, frame.Src); err != nil {
		return nil, err
	}
	if correlation := frame.Int32(); correlation != c.correlation {
		return nil, fmt.Errorf("request %d got the answer to %d", c.correlation, correlation)
	}
	response := request.ResponseKind()
	if response.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&frame)
	}
	return response, response.ReadFrom(frame.Src)
}

// Batch encodes values as one record batch without a producer id, which
// therefore must never be sent twice.
func Batch(values ...string) []byte {
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		FirstTimestamp: now, MaxTimestamp: now, NumRecords: int32(len(values)), LastOffsetDelta: int32(len(values) - 1),
	}
	for i, value := range values {
		record := kmsg.Record{OffsetDelta: int32(i), Value: []byte(value)}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		batch.Records = record.AppendTo(batch.Records)
	}
	const lengthEnd, crcEnd = 12, 21
	unsealed := batch.AppendTo(nil)
	batch.Length = int32(len(unsealed) - lengthEnd)
	batch.CRC = int32(crc32.Checksum(unsealed[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(nil)
}
