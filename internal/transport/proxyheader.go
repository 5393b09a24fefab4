package transport

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/pires/go-proxyproto"
)

const (
	proxyV1MaxBytes   = 107
	proxyV2FixedBytes = 16 // They end with the length of the rest.
)

func listed(networks []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Contains(ip) })
}

// readProxyHeader replaces the client's addresses with those in its header.
// A load balancer's own health check names none and keeps the socket's.
func readProxyHeader(client *Client) error {
	header, err := parseProxyHeader(client.Conn)
	if err != nil {
		return fmt.Errorf("no valid PROXY header from an address in --proxy-protocol-from "+
			"(make the load balancer send one, or narrow the list): %w", err)
	}
	if source, destination, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		client.Source, client.Destination = addrPort(source), addrPort(destination)
	}
	return nil
}

// parseProxyHeader reads the header and not one byte more.
func parseProxyHeader(r io.Reader) (*proxyproto.Header, error) {
	raw, err := readMore(r, nil, 1)
	switch {
	case err != nil:
	case raw[0] == proxyproto.SIGV1[0]:
		raw, err = readThrough(r, raw, "\n", proxyV1MaxBytes)
	case raw[0] == proxyproto.SIGV2[0]:
		raw, err = readMore(r, raw, proxyV2FixedBytes-1)
		if err == nil && bytes.HasPrefix(raw, proxyproto.SIGV2) {
			raw, err = readMore(r, raw, int(binary.BigEndian.Uint16(raw[proxyV2FixedBytes-2:])))
		}
	default:
		err = errors.New("the connection began with something else")
	}
	if err != nil {
		return nil, err
	}
	return proxyproto.Read(bufio.NewReader(bytes.NewReader(raw)))
}

func readMore(r io.Reader, read []byte, n int) ([]byte, error) {
	buffer := bytes.NewBuffer(read)
	_, err := io.CopyN(buffer, r, int64(n))
	return buffer.Bytes(), err
}
