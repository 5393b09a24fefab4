package transport

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/proxy"
)

const maxConnectReplyBytes = 16 << 10

// openConn hands x/net/proxy a connection that is already open, so that the
// caller keeps the bare socket.
type openConn struct{ conn net.Conn }

func (o openConn) Dial(_, _ string) (net.Conn, error) { return o.conn, nil }

func tunnelSOCKS(conn net.Conn, via *url.URL, target string) error {
	dialer, err := proxy.FromURL(via, openConn{conn})
	if err != nil {
		return err
	}
	_, err = dialer.Dial("tcp", target)
	if hungUp(err) {
		// OpenSSH sends no error reply.
		return fmt.Errorf("it closed the connection, as ssh does when the far side cannot resolve or reach the broker: %w", err)
	}
	return err
}

func tunnelHTTP(conn net.Conn, via *url.URL, target string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Host: target}, Header: http.Header{}}
	if via.User != nil {
		password, _ := via.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	head, err := readThrough(conn, nil, "\r\n\r\n", maxConnectReplyBytes)
	if err != nil {
		return fmt.Errorf("no HTTP reply: %w", err)
	}
	reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %q", reply.Status)
	}
	return nil
}
