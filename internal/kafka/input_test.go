package kafka_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
)

func size(n int32) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

// frame is a request with a classic header, a null client id and the given body.
func frame(key kmsg.Key, version int16, body ...byte) []byte {
	header := []byte{byte(key >> 8), byte(key), byte(version >> 8), byte(version), 0, 0, 0, 1, 0xff, 0xff}
	return slices.Concat(size(int32(len(header)+len(body))), header, body)
}

func TestBadInputClosesOneConnectionAndNamesTheCause(t *testing.T) {
	type input struct {
		raw   []byte
		cause string // in the log line
	}
	huge := size(1<<31 - 1)
	each(t, map[string]input{
		"HTTP GET":           {[]byte("GET / HTTP/1.1\r\nHost: culvert\r\n\r\n"), "HTTP"},
		"HTTP POST":          {[]byte("POST /topics HTTP/1.1\r\n\r\n"), "HTTP"},
		"HTTP/2":             {[]byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), "HTTP"},
		"TLS":                {[]byte{0x16, 0x03, 0x01, 0x02, 0x00, 0x01, 0x00, 0x01, 0xfc, 0x03, 0x03}, "TLS"},
		"PROXY v1":           {[]byte("PROXY TCP4 10.0.0.1 10.0.0.2 1 2\r\n"), "PROXY"},
		"PROXY v2":           {[]byte("\r\n\r\n\x00\r\nQUIT\n"), "PROXY"},
		"negative size":      {size(-5), "-5"},
		"oversized":          {size(100<<20 + 1), "limit"},
		"empty frame":        {size(0), ""},
		"half a header":      {append(size(3), 0, 3, 0), ""},
		"unknown key":        {frame(999, 0), "999"},
		"negative key":       {frame(-2, 0), "-2"},
		"unknown version":    {frame(kmsg.Metadata, 99, 0, 0, 0, 0, 0), "99"},
		"negative version":   {frame(kmsg.Metadata, -1, 0, 0, 0, 0), "-1"},
		"inter-broker API":   {frame(kmsg.ControlledShutdown, 1, 0, 0, 0, 1), ""},
		"Metadata count":     {frame(kmsg.Metadata, 1, huge...), "Metadata"},
		"Produce count":      {frame(kmsg.Produce, 3, slices.Concat([]byte{0xff, 0xff, 0, 1}, size(1000), huge)...), "Produce"},
		"Fetch count":        {frame(kmsg.Fetch, 4, slices.Concat(size(-1), size(0), size(1), size(1), []byte{0}, huge)...), "Fetch"},
		"ListOffsets count":  {frame(kmsg.ListOffsets, 1, slices.Concat(size(-1), huge)...), "ListOffsets"},
		"count of tags":      {frame(kmsg.Metadata, 12, 0xff, 0xff, 0xff, 0xff, 0x0f), ""},
		"count of body tags": {frame(kmsg.Metadata, 12, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f), "Metadata"},
	}, func(t *testing.T, bad input) {
		play(t, func(s *stage) {
			s.warm()
			before := len(s.logged(""))
			stranger := s.proxy.Connect()
			s.write(stranger, bad.raw)
			if !stranger.ClosedWithin(atOnce) {
				s.Error("the connection stayed open")
			}
			if lines := s.logged("")[before:]; len(lines) != 1 || !strings.Contains(lines[0], bad.cause) {
				s.Errorf("want one line that holds %q, got %q", bad.cause, lines)
			}
			for _, call := range s.Calls() {
				if call.ClientID == "" {
					s.Errorf("%v got a %T", call.Broker, call.Request)
				}
			}
			s.warm()
		})
	})
}

func TestEveryTruncatedRequestIsRefused(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		for _, request := range []kmsg.Request{
			kafkatest.V(7, s.topic.Write("a", 0, 1)), kafkatest.V(13, s.topic.Write("a", 0, 3)),
			kafkatest.V(11, s.topic.Fetch(offsets{0: 0})), kafkatest.V(17, s.topic.Fetch(offsets{0: 0, 1: 0})),
			s.topic.ListOffsets(0, 1), s.topic.Metadata(),
		} {
			whole := kafkatest.Encode(s.client.ID, 1, request)[4:]
			for n := range whole {
				stranger := s.proxy.Connect()
				s.write(stranger, append(size(int32(n)), whole[:n]...))
				if !stranger.ClosedWithin(atOnce) {
					s.Fatalf("%T v%d cut to %d bytes left the connection open", request, request.GetVersion(), n)
				}
			}
		}
		s.wantStored(0)
	})
}

func TestLinesAboutBadInputAreRateLimited(t *testing.T) {
	play(t, func(s *stage) {
		for range 500 {
			s.write(s.proxy.Connect(), []byte("GET / HTTP/1.1\r\n\r\n"))
		}
		if lines := len(s.logged("HTTP")); lines == 0 || lines > 20 {
			s.Errorf("500 connections caused %d lines", lines)
		}
	})
}

func TestAHealthCheckIsNotLogged(t *testing.T) {
	play(t, func(s *stage) {
		before := len(s.logged(""))
		s.client.Close()
		if lines := s.logged("")[before:]; len(lines) > 0 {
			s.Errorf("logged %q", lines)
		}
	})
}

func TestATooNewApiVersionsIsAnsweredByCulvert(t *testing.T) {
	play(t, func(s *stage) {
		response := kafkatest.Ask[*kmsg.ApiVersionsResponse](s.client, kafkatest.V(99, kmsg.NewPtrApiVersionsRequest()))
		if response.ErrorCode != unsupportedVersion || len(response.ApiKeys) == 0 {
			s.Errorf("got %+v", response)
		}
		for _, call := range s.Calls() {
			if call.Request.GetVersion() > call.Request.MaxVersion() {
				s.Errorf("%v got v%d", call.Broker, call.Request.GetVersion())
			}
		}
		s.warm()
	})
}

func TestAFollowersFetchIsNotPassedOn(t *testing.T) {
	each(t, map[string]int16{"replica id": 12, "replica state": 15}, func(t *testing.T, version int16) {
		play(t, func(s *stage) {
			request := kafkatest.V(version, s.topic.Fetch(offsets{0: 0}))
			request.ReplicaID, request.ReplicaState.ID = s.Brokers[1].ID, s.Brokers[1].ID
			_, _ = s.client.TryDo(request) // an error code and a close are both refusals
			if calls := s.Calls(kmsg.Fetch); len(calls) > 0 {
				s.Errorf("a broker got %+v", calls[0].Request)
			}
		})
	})
}

func TestTheFrameLimitIsExact(t *testing.T) {
	prepare(t, func(s *stage) {
		request := s.topic.Write(strings.Repeat("x", 1<<20), 0)
		s.start(kafka.Options{MaxFrameBytes: len(kafkatest.Encode(kafkatest.DefaultClientID, 0, request)) - 4})
		s.wantOK(s.client.Do(request), 0)
		s.client.ID += "+"
		if _, err := s.client.TryDo(request); err == nil {
			s.Error("a frame over the limit was answered")
		}
	})
}

func TestAnAnnouncedSizeAllocatesNothing(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		const strangers = 50
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range strangers {
			s.write(s.proxy.Connect(), append(size(100<<20), frame(kmsg.Produce, 7)[4:]...))
		}
		synctest.Wait()
		runtime.ReadMemStats(&after)
		if allocated := (after.TotalAlloc - before.TotalAlloc) / strangers; allocated > 512<<10 {
			s.Errorf("14 bytes from a client cost %d", allocated)
		}
		s.within(atOnce, "another client's write", func() { s.wantOK(s.client.Do(s.topic.Write("a", 0)), 0) })
	})
}

func TestAClientThatStallsInMidFrameIsClosed(t *testing.T) {
	play(t, func(s *stage) {
		quiet := s.proxy.Connect()
		quiet.Versions()
		s.write(s.client, append(size(1<<20), make([]byte, 100<<10)...))
		if !s.client.ClosedWithin(2 * time.Minute) {
			s.Error("the connection stayed open")
		}
		quiet.Versions() // silence between frames is no stall
	})
}

func TestARequestMayArriveByteByByte(t *testing.T) {
	play(t, func(s *stage) {
		request := s.topic.Write("a", 0, 1)
		for b := range slices.Chunk(kafkatest.Encode(s.client.ID, 1, request), 1) {
			s.write(s.client, b)
			time.Sleep(10 * time.Millisecond)
		}
		s.wantStored(0, "a")
		s.wantStored(1, "a")
	})
}

func TestTheJSONLogGivesAClientsAddressAsText(t *testing.T) {
	prepare(t, func(s *stage) {
		var log bytes.Buffer
		s.start(kafka.Options{Log: slog.New(slog.NewJSONHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
		stranger := s.proxy.Connect()
		s.write(stranger, size(-5))
		synctest.Wait()
		if want := fmt.Sprintf(`"client":"%v"`, stranger.Conn.LocalAddr()); !strings.Contains(log.String(), want) {
			s.Errorf("want %s in %s", want, &log)
		}
	})
}
