package pulsartest

import (
	"encoding/binary"
	"fmt"
	"io"

	"culvert/internal/pulsar/wire"
)

// Values of the protocol that only tests need to name.
const (
	OutcomeRedirect = 0
	AccessExclusive = 1
	AccessWait      = 2
	SubShared       = 1
)

// Read takes exactly one frame of at most limit bytes from r and parses it.
func Read(r io.Reader, limit int) (wire.Command, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return wire.Command{}, err
	}
	if int64(size) > int64(limit) {
		return wire.Command{}, fmt.Errorf("a frame of %d bytes exceeds the limit of %d", size, limit)
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(r, frame); err != nil {
		return wire.Command{}, err
	}
	return wire.Parse(frame)
}

// Call sends one request and returns the next command that is not a PING or
// PONG. A refusal is returned as a *wire.Refusal. The caller sets deadlines.
func Call(conn io.ReadWriter, request wire.Command) (wire.Command, error) {
	if _, err := conn.Write(request.Frame()); err != nil {
		return wire.Command{}, err
	}
	for {
		reply, err := Read(conn, wire.FrameLimit(nil))
		if err != nil {
			return wire.Command{}, err
		}
		if refusal := reply.Refusal(); refusal != nil {
			return reply, refusal
		}
		if reply.Type != wire.Ping && reply.Type != wire.Pong {
			return reply, nil
		}
	}
}

// FrameWith encodes a command that is followed by a payload.
func FrameWith(cmd wire.Command, payload []byte) []byte {
	frame := append(cmd.Frame(), payload...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-wire.SizeBytes))
	return frame
}
