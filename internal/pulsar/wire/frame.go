// Package wire reads and edits the commands of Pulsar's binary protocol.
//
// A frame is a 32-bit size, a 32-bit command size, a BaseCommand and, for SEND
// and MESSAGE, a payload that this package never looks at:
//
//	cmd, err := wire.Parse(frame)
//	if err == nil && cmd.Type == wire.Producer {
//		topic := cmd.Body.Text(wire.ProducerTopic)
//	}
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// SizeBytes is the length of the size that starts a frame and is not counted in it.
	SizeBytes = 4
	// MaxLoginFrameBytes limits a frame until the handshake is over.
	MaxLoginFrameBytes = 256 << 10

	defaultMaxMessageBytes = 5 << 20
	framePaddingBytes      = 10 << 10

	baseType Varint = 1
)

// Command is a decoded BaseCommand.
type Command struct {
	Type Type
	// Body shares the memory of the frame it was parsed from.
	Body Message
}

// Parse decodes the command of a frame, given without its leading size. It
// does not allocate. Commands that Culvert acts on are checked to have only one
// reading; the bodies of the others are left alone.
func Parse(frame []byte) (Command, error) {
	if len(frame) < SizeBytes {
		return Command{}, fmt.Errorf("a frame of %d bytes holds no command", len(frame))
	}
	size, rest := binary.BigEndian.Uint32(frame), frame[SizeBytes:]
	if uint64(size) > uint64(len(rest)) {
		return Command{}, fmt.Errorf("a command of %d bytes does not fit its frame of %d", size, len(frame))
	}
	base := Message(rest[:size])
	if err := base.check(protowire.Number(baseType)); err != nil {
		return Command{}, fmt.Errorf("command: %w", err)
	}
	number := base.Uint(baseType)
	if number <= uint64(baseType) || number > uint64(protowire.MaxValidNumber) {
		return Command{}, errors.New("the command has no valid type")
	}
	cmd := Command{Type: Type(number)}
	for e := range base.entries {
		if e.tag != Bytes(cmd.Type).tag() {
			continue
		}
		if cmd.Body != nil {
			return Command{}, fmt.Errorf("%v has two bodies", cmd.Type)
		}
		cmd.Body = e.bytes
	}
	if k := cmd.Type.kind(); k.last > 0 {
		if err := cmd.Body.check(k.last, k.lists...); err != nil {
			return Command{}, fmt.Errorf("%v: %w", cmd.Type, err)
		}
	}
	return cmd, nil
}

// Frame encodes the command as a whole frame, size included.
func (c Command) Frame() []byte {
	base := Message{}.WithUint(baseType, uint64(c.Type)).WithMessage(Bytes(c.Type), c.Body)
	frame := make([]byte, 0, 2*SizeBytes+len(base))
	frame = binary.BigEndian.AppendUint32(frame, uint32(SizeBytes+len(base)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(base)))
	return append(frame, base...)
}

// FrameLimit returns the largest frame that may follow the given CONNECTED.
func FrameLimit(connected Message) int {
	size := int(int32(connected.Uint(ConnectedMaxMessageSize)))
	if size <= 0 {
		size = defaultMaxMessageBytes
	}
	return size + framePaddingBytes
}
