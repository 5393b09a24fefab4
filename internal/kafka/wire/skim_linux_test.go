//go:build linux && (amd64 || arm64)

package wire

import (
	"bytes"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/socket"
	"culvert/internal/socket/sockettest"
)

func TestAnAnswerIsSkimmedOnlyIfThatCostsLessThanACopy(t *testing.T) {
	for idle, wantPiped := range map[int]bool{100: true, 1000: false} {
		answer := &kmsg.FetchResponse{Version: 11, Topics: []kmsg.FetchResponseTopic{{Partitions: make([]kmsg.FetchResponseTopicPartition, idle+1)}}}
		answer.Topics[0].Partitions[idle].RecordBatches = bytes.Repeat([]byte("records "), 25_000)
		m := NewResponse(APIOf(answer), 1)
		m.B = answer.AppendTo(m.B)
		Seal(m)
		conn, peer := sockettest.Pair(t)
		go peer.Write(m.B) //nolint:errcheck // what arrives is looked at

		reader := buffer.NewReader(conn)
		reader.Trusted, reader.Skim = true, func(f *buffer.Frame) { SkimResponse(f, APIOf(answer), 1) }
		f, err := reader.Next(t.Context())
		must(t, err)
		out := buffer.NewMessage()
		out.AppendSpan(f, 0, f.Len())
		if piped := slices.ContainsFunc(out.Pieces(nil), func(p socket.Piece) bool { return p.Pipe != nil }); piped != wantPiped {
			t.Errorf("behind %d idle partitions the records stay in the kernel: %t", idle, piped)
		}
		if !bytes.Equal(f.Copy(0, f.Len()), m.B) {
			t.Errorf("behind %d idle partitions the answer has changed", idle)
		}
		out.Release()
		f.Release()
	}
}
