package web

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
)

// lookupPath matches the lookup of a topic, in its present form and in the older
// one that names a cluster, but not the question for a topic's bundle.
var lookupPath = regexp.MustCompile(`^/+lookup/+v2/+(topic(/+[^/]+){4}|destination(/+[^/]+){5})/*$`)

func isLookup(r *http.Request) bool { return lookupPath.MatchString(r.URL.EscapedPath()) }

// questionPath matches the two questions that a client asks about a topic before it uses it.
var questionPath = regexp.MustCompile(`^/+(lookup/v2/topic|admin/v2)/((?:non-)?persistent)/([^/]+/[^/]+/[^/]+)(/partitions)?$`)

// isQuestion reports whether a request is one of those, which any broker answers briefly.
func isQuestion(r *http.Request) bool {
	parts := questionPath.FindStringSubmatch(r.URL.Path)
	return r.Method == http.MethodGet && r.ContentLength == 0 && parts != nil && (isLookup(r) || parts[4] != "")
}

// noteQuestion passes on what sets a new producer or consumer apart from one that reconnects.
// Nothing is recorded until the function that it returns is called.
func (c *connection) noteQuestion(r *http.Request) (answered func()) {
	if !isQuestion(r) {
		return func() {}
	}
	parts := questionPath.FindStringSubmatch(r.URL.Path)
	topic := parts[2] + "://" + parts[3]
	if !isLookup(r) {
		return func() { c.client.AskedPartitions(topic) }
	}
	lookedUp := c.client.LookingUp(topic)
	return func() {
		lookedUp()
		c.observed.Topic(topic)
	}
}

// prepareLookup asks for Culvert's listener in place of the client's.
func (c *connection) prepareLookup(r *http.Request) {
	query := r.URL.Query()
	query.Del("authoritative")
	query.Del("listenerName")
	if name := c.options.BrokerListener; name != "" {
		query.Set("listenerName", name)
	}
	r.URL.RawQuery = query.Encode()
	r.Header.Del("X-Pulsar-ListenerName")
}

// hideBrokers takes the brokers' addresses out of what would send a client to them.
func (c *connection) hideBrokers(request *http.Request, response *http.Response) error {
	if to, err := response.Location(); err == nil {
		response.Header.Set("Location", to.RequestURI())
		if response.StatusCode/100 == 3 { // Its text repeats the address.
			replaceBody(response, nil)
		}
	}
	if !isLookup(request) || response.StatusCode != http.StatusOK {
		return nil
	}
	own := c.ownAddress(request)
	body, err := json.Marshal(map[string]string{
		"brokerUrl": "pulsar://" + own, "nativeUrl": "pulsar://" + own, "brokerUrlTls": "pulsar+ssl://" + own, "brokerUrlSsl": "pulsar+ssl://" + own,
		"httpUrl": "http://" + own, "httpUrlTls": "https://" + own,
	})
	replaceBody(response, body)
	response.Header.Set("Content-Type", "application/json")
	return err
}

func replaceBody(response *http.Response, body []byte) {
	discard(response)
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	response.Header.Del("Content-Encoding")
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
}

// ownAddress returns the host:port at which the client reaches Culvert.
func (c *connection) ownAddress(r *http.Request) string {
	if c.options.Advertise != "" || r.Host == "" {
		return cmp.Or(c.options.Advertise, c.client.Destination.String())
	}
	dialled := url.URL{Host: r.Host}
	_, secure := c.client.Conn.(*tls.Conn)
	return net.JoinHostPort(dialled.Hostname(), cmp.Or(dialled.Port(), usualPort(secure)))
}
