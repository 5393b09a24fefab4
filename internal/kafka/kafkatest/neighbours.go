package kafkatest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// NeighbourID is the client id of all Neighbours.
	NeighbourID = "neighbour"
	// SlowWrite is how long the first broker takes over each of their writes.
	SlowWrite = 20 * time.Second
)

// Neighbours are clients that tie up memory, on a topic of their own. None of
// them reads an answer.
type Neighbours struct {
	// Kinds are the ways to behave, by name.
	Kinds map[string]func(*Client)

	proxy   *Proxy
	clients []*Client
	running sync.WaitGroup
}

// Neighbours prepares clients whose large requests and answers have about so many bytes.
func (p *Proxy) Neighbours(bytes int) *Neighbours {
	c := p.cluster
	topic, record := c.CreateTopic(NeighbourID, 3), strings.Repeat("x", bytes)
	topic.Append(1, record)
	c.Intercept(AnyKey, func(call *Call) kmsg.Response { return c.serveNeighbour(call, topic, bytes) })
	encode := func(times int, request kmsg.Request) []byte {
		return slices.Repeat(Encode(NeighbourID, 0, request), times)
	}
	sends := func(raw []byte) func(*Client) { return func(c *Client) { _, _ = c.Conn.Write(raw) } }
	leaves := func(raw []byte) func(*Client) { return func(c *Client) { sends(raw)(c); c.Close() } }

	upload, waiting := encode(1, topic.Write(record, 1)), topic.Fetch(Offsets{2: 0})
	waiting.MaxWaitMillis = 300_000
	names, groups := &kmsg.MetadataRequest{Version: 1}, &kmsg.FindCoordinatorRequest{Version: 4}
	wide := topic.Fetch(Offsets{2: 0})
	for i := range bytes / 200 {
		names.Topics = append(names.Topics, kmsg.MetadataRequestTopic{Topic: new("")})
		groups.CoordinatorKeys = append(groups.CoordinatorKeys, fmt.Sprint("group-", i))
		wide.Topics[0].Partitions = append(wide.Topics[0].Partitions, kmsg.FetchRequestTopicPartition{Partition: int32(3 + i)})
	}
	wide.SessionEpoch = 0

	n := &Neighbours{proxy: p, Kinds: map[string]func(*Client){
		"writes to a slow broker":       sends(encode(5, topic.Write(record, 0))),
		"writes to it among others":     sends(encode(5, topic.Write(record[:bytes/2], 0, 1))),
		"writes to it in small pieces":  sends(encode(100, topic.Write(record[:bytes/32], 0))),
		"leaves records unread":         sends(encode(5, topic.Fetch(Offsets{1: 0}))),
		"leaves Metadata unread":        sends(encode(5, &kmsg.MetadataRequest{Version: 1})),
		"names empty topics":            sends(encode(5, names)),
		"keeps a wide fetch session":    sends(encode(1, wide)),
		"asks for groups and leaves":    leaves(encode(1, groups)),
		"sends two Fetches and leaves":  leaves(encode(2, waiting)),
		"sends a byte every 20 seconds": func(c *Client) { trickle(c, upload) },
	}}
	c.t.Cleanup(n.Leave)
	return n
}

// serveNeighbour makes their writes slow and the cluster's Metadata large, for them alone.
func (c *Cluster) serveNeighbour(call *Call, topic *Topic, bytes int) kmsg.Response {
	if call.ClientID != NeighbourID {
		return call.Execute()
	}
	if call.Request.Key() == kmsg.Produce.Int16() && call.Broker == topic.Leader(0) {
		for end := time.Now().Add(SlowWrite); time.Now().Before(end) && call.Link.ClientOpen(); {
			time.Sleep(time.Second)
		}
	}
	response := call.Execute()
	if metadata, ok := response.(*kmsg.MetadataResponse); ok && call.Request.(*kmsg.MetadataRequest).Topics == nil {
		filler := kmsg.MetadataResponseTopic{Topic: new(strings.Repeat("x", 200)), ErrorCode: 3}
		metadata.Topics = append(metadata.Topics, slices.Repeat([]kmsg.MetadataResponseTopic{filler}, bytes/200)...)
	}
	return response
}

// trickle sends all but the end of a frame at once.
func trickle(c *Client, frame []byte) {
	const slowBytes = 100
	_, err := c.Conn.Write(frame[:len(frame)-slowBytes])
	for _, b := range frame[len(frame)-slowBytes:] {
		if err != nil {
			return
		}
		time.Sleep(20 * time.Second)
		_, err = c.Conn.Write([]byte{b})
	}
}

// Add starts one more of a kind.
func (n *Neighbours) Add(kind string) {
	client := n.proxy.Connect()
	client.Link().Down.StallAfter(0)
	n.clients = append(n.clients, client)
	n.running.Go(func() { n.Kinds[kind](client) })
}

// Leave disconnects them all.
func (n *Neighbours) Leave() {
	for _, client := range n.clients {
		client.Link().Thaw()
		client.Link().Reset()
	}
	n.running.Wait()
}
