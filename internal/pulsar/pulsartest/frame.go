package pulsartest

import (
	"encoding/binary"

	"culvert/internal/pulsar/wire"
)

// FrameWith encodes a command that is followed by a payload.
func FrameWith(cmd wire.Command, payload []byte) []byte {
	frame := append(cmd.Frame(), payload...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-wire.SizeBytes))
	return frame
}
