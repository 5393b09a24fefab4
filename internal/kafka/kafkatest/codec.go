package kafkatest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file shares no code with Culvert's own framing, which it is there to check.

// Encode returns the frame of a request, size included.
func Encode(clientID string, correlation int32, request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, request, correlation)
}

func readFrame(r io.Reader) ([]byte, error) {
	var size [4]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return nil, err
	}
	frame := make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err := io.ReadFull(r, frame)
	return frame, err
}

func answered(request kmsg.Request) bool {
	produce, ok := request.(*kmsg.ProduceRequest)
	return !ok || produce.Acks != 0
}

func hasHeaderTags(response kmsg.Response) bool {
	return response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16()
}

func encodeResponse(correlation int32, response kmsg.Response) []byte {
	frame := kbin.AppendInt32(make([]byte, 4), correlation)
	if hasHeaderTags(response) {
		frame = append(frame, 0)
	}
	frame = response.AppendTo(frame)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

func decodeResponse(frame []byte, correlation int32, request kmsg.Request) (kmsg.Response, error) {
	r, response := kbin.Reader{Src: frame}, request.ResponseKind()
	if got := r.Int32(); got != correlation {
		return nil, fmt.Errorf("got the answer to request %d, want that to %d", got, correlation)
	}
	if hasHeaderTags(response) {
		kmsg.SkipTags(&r)
	}
	if response.Key() == kmsg.ApiVersions.Int16() && bytes.HasPrefix(r.Src, kbin.AppendInt16(nil, kerr.UnsupportedVersion.Code)) {
		response.SetVersion(0)
	}
	if err := response.ReadFrom(r.Src); err != nil {
		return nil, fmt.Errorf("reading %T v%d: %w", response, response.GetVersion(), err)
	}
	return response, nil
}

// decodeExactly also refuses an answer with bytes to spare, which kmsg would ignore.
func decodeExactly(frame []byte, correlation int32, request kmsg.Request) (kmsg.Response, error) {
	if len(frame) > 0 {
		if response, err := decodeResponse(frame[:len(frame)-1], correlation, request); err == nil {
			return nil, fmt.Errorf("%T v%d has bytes after its end", response, response.GetVersion())
		}
	}
	return decodeResponse(frame, correlation, request)
}

func exchange(conn net.Conn, clientID string, request kmsg.Request) (kmsg.Response, error) {
	if _, err := conn.Write(Encode(clientID, 0, request)); err != nil || !answered(request) {
		return nil, err
	}
	frame, err := readFrame(conn)
	if err != nil {
		return nil, err
	}
	return decodeResponse(frame, 0, request)
}
