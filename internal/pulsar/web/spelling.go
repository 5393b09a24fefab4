package web

import (
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
)

// ownHeaders starts the names of Pulsar's own headers, in lower case.
//
// net/http changes the case of every name. Java's admin client finds a message's
// properties only under the exact name X-Pulsar-PROPERTY, and older brokers put
// each property's key into a name, so these have to pass as they were spelled.
const ownHeaders = "x-pulsar-"

// tappedConn is a connection to a broker that copies what it reads.
type tappedConn struct {
	net.Conn
	to atomic.Pointer[transcript]
}

func (c *tappedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.to.Load().add(p[:n])
	return n, err
}

func (c *tappedConn) CloseWrite() error { return closeWrite(c.Conn) }

// transcript is the start of one response. The transport bounds its size, since
// it reads little beyond the headers before it returns. A nil one keeps nothing.
type transcript struct {
	mu    sync.Mutex // It guards the fields below.
	text  []byte
	ended bool
}

func (t *transcript) add(p []byte) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended {
		t.text = append(t.text, p...)
	}
}

// end returns the text, and keeps no more.
func (t *transcript) end() string {
	if t == nil {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	text := string(t.text)
	t.text, t.ended = nil, true
	return text
}

// roundTripSpelled is RoundTrip with Pulsar's headers under the broker's own spelling.
func roundTripSpelled(transport *http.Transport, request *http.Request) (*http.Response, error) {
	var heard *transcript
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if conn, ok := info.Conn.(*tappedConn); ok {
			heard = new(transcript)
			conn.to.Store(heard)
		}
	}}
	response, err := transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	text := heard.end()
	if err == nil {
		respell(response.Header, text)
	}
	return response, err
}

// respell replaces Pulsar's headers with those in a response's text.
func respell(header http.Header, text string) {
	head, rest, _ := strings.Cut(text, "\r\n\r\n")
	for strings.HasPrefix(head, "HTTP/1.1 100") {
		head, rest, _ = strings.Cut(rest, "\r\n\r\n")
	}
	spelled := http.Header{}
	for line := range strings.SplitSeq(head, "\r\n") {
		name, value, _ := strings.Cut(line, ":")
		if strings.HasPrefix(strings.ToLower(name), ownHeaders) {
			spelled[name] = append(spelled[name], strings.Trim(value, " \t"))
			header.Del(name)
		}
	}
	maps.Copy(header, spelled)
}

// keepSpelling moves Pulsar's headers past the reverse proxy, whose copy would change them again.
func keepSpelling(from, to http.Header) {
	for name, values := range from {
		if strings.HasPrefix(strings.ToLower(name), ownHeaders) {
			to[name] = values
			delete(from, name)
		}
	}
}
