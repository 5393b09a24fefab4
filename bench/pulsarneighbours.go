package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/test/harness"
)

const (
	goodMessageBytes = 100_000
	// The good clients have the first broker, and their neighbours the second.
	goodPulsarBroker, busyPulsarBroker = 0, 1
)

// crowdedPulsar is the cluster with its topics. Those to read hold a backlog, and limited takes slowRate from each neighbour.
type crowdedPulsar struct {
	realPulsar
	url                                    string
	goodWrite, goodRead, busyRead, limited string
}

func pulsarNeighboursGroup() group {
	p := new(crowdedPulsar)
	ways := func(work workload) []column {
		open := func(t *testing.T, e entrance) sample {
			e.direct = []string{p.broker(0), p.broker(1)}
			return work(t, e)
		}
		all := []column{{direct.name, func(t *testing.T) sample { return open(t, entrance{}) }}}
		for binary, build := range culverts() {
			all = append(all, column{build.name, func(t *testing.T) sample {
				addr, process := startCulvert(t, binary, []string{"pulsar", "--brokers", p.url})
				return open(t, entrance{bootstrap: addr, proxy: process})
			}})
		}
		return all
	}
	kinds := p.neighbours()
	mixed := rowBeside("mixed", "90 of them, mixed", ways(beside(p.goodClients, mix(kinds, 90), 10)))
	return group{name: "pulsar-neighbours", repeats: 3, prepare: p.prepare, rows: append(rowsBeside(kinds, p.goodClients, ways), mixed)}
}

func (p *crowdedPulsar) broker(n int) string { return harness.Loopback(p.port + n) }

func (p *crowdedPulsar) prepare(t *testing.T) {
	p.url, _ = p.startBrokers(t)
	p.goodWrite, p.goodRead = p.topicOn(t, goodPulsarBroker), p.topicOn(t, goodPulsarBroker)
	p.busyRead, p.limited = p.topicOn(t, busyPulsarBroker), p.topicOn(t, busyPulsarBroker)
	for topic, broker := range map[string]int{p.goodRead: goodPulsarBroker, p.busyRead: busyPulsarBroker, p.limited: busyPulsarBroker} {
		conn := p.connect(t, p.broker(broker), broker)
		harness.Check(t, conn.call(newProducer(topic), newSubscription(topic, true)))
		for i := 0; topic != p.limited && i <= int(10*options.duration/goodPause); i++ {
			harness.Check(t, conn.exchange(message(goodMessageBytes), wire.SendReceipt))
		}
		_ = conn.Close()
	}
	path := "/admin/v2/" + strings.Replace(p.limited, "://", "/", 1) + "/publishRate"
	rate := fmt.Sprintf(`{"publishThrottlingRateInMsg": -1, "publishThrottlingRateInByte": %d}`, 30*slowRate)
	response, err := http.Post("http://"+p.broker(10+busyPulsarBroker)+path, "application/json", strings.NewReader(rate))
	harness.Check(t, err)
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s: %s", path, response.Status)
	}
	t.Run("warm-up", func(t *testing.T) {
		beside(p.goodClients, mix(p.neighbours(), 9), 10)(t, entrance{cluster: cluster{direct: []string{p.broker(0), p.broker(1)}}})
	})
}

// topicOn returns a new topic that a broker owns.
func (p *crowdedPulsar) topicOn(t *testing.T, broker int) string {
	conn := p.connect(t, p.broker(broker), broker)
	defer conn.Close()
	for range 1000 {
		name := "persistent://public/default/" + harness.Name(t)
		found, err := pulsartest.Call(conn, wire.NewLookup(1, name, true))
		if err == nil && found.Body.Text(wire.FoundURL) == "pulsar://"+p.broker(broker) {
			return name
		}
	}
	t.Fatalf("broker %d serves no topic", broker)
	return ""
}

func (p *crowdedPulsar) neighbours() []neighbour {
	after := func(request func() wire.Command, goOn visit) visit {
		return func(ctx context.Context, conn net.Conn) error {
			if err := (bareConn{conn}).call(p.hello(busyPulsarBroker), request()); err != nil {
				return err
			}
			return goOn(ctx, conn)
		}
	}
	producer, consumer := func() wire.Command { return newProducer(p.limited) }, func() wire.Command { return newSubscription(p.busyRead, false) }
	return []neighbour{
		{"slow-broker", "30 producers on a slow broker", 30, busyPulsarBroker, after(producer, stays(slices.Repeat(message(miB), 20)))},
		{"unread", "30 consumers that stop reading", 30, busyPulsarBroker, after(consumer, stays(permits(1000)))},
		{"trickle", "30 uploads at a byte in 20 s", 30, busyPulsarBroker, after(producer, trickles(message(4*miB)))},
	}
}

func (p *crowdedPulsar) goodClients(t *testing.T, e entrance) map[metric]func() error {
	producer, consumer := p.connect(t, e.addressOf(goodPulsarBroker), goodPulsarBroker), p.connect(t, e.addressOf(goodPulsarBroker), goodPulsarBroker)
	harness.Check(t, producer.call(newProducer(p.goodWrite)))
	harness.Check(t, consumer.call(newSubscription(p.goodRead, false)))
	send, next := message(goodMessageBytes), permits(1)
	return map[metric]func() error{
		produceTail: func() error { return producer.exchange(send, wire.SendReceipt) },
		fetchTail:   func() error { return consumer.exchange(next, wire.Delivery) },
	}
}

func (p *crowdedPulsar) hello(broker int) wire.Command {
	hello := wire.NewConnect("bench", "", "")
	hello.Body = hello.Body.WithText(wire.ConnectBroker, p.broker(broker))
	return hello
}

func (p *crowdedPulsar) connect(t *testing.T, addr string, broker int) bareConn {
	conn, err := net.Dial("tcp", addr)
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	harness.Check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	harness.Check(t, bareConn{conn}.call(p.hello(broker)))
	return bareConn{conn}
}

// bareConn is a Pulsar client that never retries. Its one producer or consumer has the id 1.
type bareConn struct{ net.Conn }

func (c bareConn) call(requests ...wire.Command) error {
	for _, request := range requests {
		if _, err := pulsartest.Call(c, request); err != nil {
			return fmt.Errorf("%v: %w", request.Type, err)
		}
	}
	return nil
}

// exchange sends a frame, and reads on until a command of the wanted type.
func (c bareConn) exchange(frame []byte, want wire.Type) error {
	_, err := c.Write(frame)
	for got := (wire.Command{}); err == nil && got.Type != want; {
		got, err = pulsartest.Read(c, wire.FrameLimit(nil))
		if err == nil && !slices.Contains([]wire.Type{want, wire.Ping}, got.Type) {
			return fmt.Errorf("got %v in place of %v", got.Type, want)
		}
	}
	return err
}

var pulsarRequests atomic.Uint64

func newProducer(topic string) wire.Command {
	body := wire.Message{}.WithText(wire.ProducerTopic, topic).WithUint(wire.ProducerID, 1)
	return wire.Command{Type: wire.Producer, Body: body}.WithID(pulsarRequests.Add(1))
}

// newSubscription starts at the oldest message. A durable one keeps the backlog.
func newSubscription(topic string, durable bool) wire.Command {
	const isDurable, initialPosition, earliest wire.Varint = 8, 13, 1
	id := pulsarRequests.Add(1)
	body := wire.Message{}.WithText(wire.SubscribeTopic, topic).WithText(wire.SubscribeSubscription, fmt.Sprint("bench-", id)).
		WithUint(wire.SubscribeType, wire.SubExclusive).WithUint(wire.SubscribeConsumerID, 1).
		WithBool(isDurable, durable).WithUint(initialPosition, uint64(earliest))
	return wire.Command{Type: wire.Subscribe, Body: body}.WithID(id)
}

func permits(count uint64) []byte {
	const consumerID, messagePermits wire.Varint = 1, 2
	return wire.Command{Type: wire.Flow, Body: wire.Message{}.WithUint(consumerID, 1).WithUint(messagePermits, count)}.Frame()
}

// message returns a SEND with a payload of so many bytes.
func message(bytes int) []byte {
	const producerID, sequenceID, publishTime, producerName = wire.Varint(1), wire.Varint(2), wire.Varint(3), wire.Bytes(1)
	metadata := wire.Message{}.WithText(producerName, "bench").WithUint(sequenceID, 0).WithUint(publishTime, 1)
	send := wire.Command{Type: wire.Send, Body: wire.Message{}.WithUint(producerID, 1).WithUint(sequenceID, 0)}
	return pulsartest.FrameWith(send, slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(metadata))), metadata, payload(bytes)))
}
