package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"testing"
)

func unhex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// framed puts a command's size before it.
func framed(base []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(base))), base...)
}

func TestPingEncoding(t *testing.T) {
	if got, want := (Command{Type: Ping}).Frame(), unhex(t, "00000009 00000005 0812 920100"); !bytes.Equal(got, want) {
		t.Errorf("PING is %x, want %x", got, want)
	}
}

func TestConnectCarriesBothFieldsEleven(t *testing.T) {
	cmd, err := Parse(framed(unhex(t, "0802 120c 0a0161 583c 5a027078 a80601")))
	if err != nil {
		t.Fatal(err)
	}
	if seconds, version := cmd.Body.Uint(ConnectKeepAlive), cmd.Body.Text(ConnectProxyVersion); seconds != 60 || version != "px" {
		t.Errorf("read %d and %q", seconds, version)
	}
	if got, want := cmd.Body.Without(ConnectKeepAlive), unhex(t, "0a0161 5a027078 a80601"); !bytes.Equal(got, want) {
		t.Errorf("stripped to %x, want the string and the unknown field kept: %x", got, want)
	}
}

func TestParseRejects(t *testing.T) {
	for name, c := range map[string]struct{ base, want string }{
		"no type":          {"1200", "no valid type"},
		"two types":        {"0812 0802", "field 1 occurs twice"},
		"type beyond 2^32": {"088280808010", "no valid type"},
		"two bodies":       {"0802 1200 1200", "two bodies"},
		"two auth methods": {"0802 1206 2a0161 2a0162", "field 5 occurs twice"},
		"tag beyond 2^32":  {"0802 1207 aa80808010 0161", "malformed"},
		"group":            {"0802 1202 0b0c", "malformed"},
		"short field":      {"0802 1205 00", "malformed"},
	} {
		if _, err := Parse(framed(unhex(t, c.base))); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
	if _, err := Parse(framed(unhex(t, "0805 2a04 3200 3200"))); err != nil {
		t.Errorf("a producer's metadata is a list, yet: %v", err)
	}
}

func TestRefusalUsesTheRequestsOwnResponse(t *testing.T) {
	refusal := &Refusal{TooManyRequests, "later"}
	for request, want := range map[Type]Type{Lookup: LookupResponse, PartitionedMetadata: PartitionedMetadataResponse, Producer: Error} {
		reply, err := Parse(refusal.Reply(request, 7).Frame()[SizeBytes:])
		if err != nil || reply.Type != want || reply.ReplyID() != 7 || *reply.Refusal() != *refusal {
			t.Errorf("%v: got %v, %v", request, reply, err)
		}
	}
}

func TestParseDoesNotAllocate(t *testing.T) {
	frame := Command{Send, Message{}.WithUint(1, 3).WithUint(2, 99)}.Frame()[SizeBytes:]
	frame = append(frame, make([]byte, 1024)...)
	if n := testing.AllocsPerRun(100, func() { _, _ = Parse(frame) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(NewConnect("client", "token", "secret").Frame()[SizeBytes:])
	f.Add(NewLookup(1, "topic", true).Frame()[SizeBytes:])
	f.Fuzz(func(t *testing.T, frame []byte) {
		cmd, err := Parse(frame)
		if err != nil {
			return
		}
		again, err := Parse(cmd.Frame()[SizeBytes:])
		if err != nil || again.Type != cmd.Type || !bytes.Equal(again.Body, cmd.Body) {
			t.Fatalf("%v came back as %v, %v", cmd, again, err)
		}
		if got := cmd.Body.WithText(ConnectBroker, "x").Text(ConnectBroker); got != "x" {
			t.Fatalf("an edited field reads %q", got)
		}
	})
}
