package pulsar_test

import (
	"context"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"culvert/test/harness"
)

// Transactions have a cluster of their own and run one at a time. With its
// coordinator on, a 4.0.8 broker that loads many topics at once now and then
// fails to read a topic's transaction snapshot, and closes the topic.
func TestTransactions(t *testing.T) {
	c := startOpenCluster(t, newCluster(t), "numTransactionReplayThreadPoolSize=1")
	for n := range 2 {
		harness.Eventually(t, "a first message", func() error { return c.warmUp(t, n) })
	}
	urls := map[string]string{"binary": "pulsar://" + c.culvert(t).Addr, "http": "http://" + c.onlyWayIn(t).Addr}
	if testing.Short() {
		delete(urls, "http")
	}
	for lookups, url := range urls {
		t.Run("go, "+lookups, newClient(t, pulsar.ClientOptions{URL: url, EnableTransaction: true}).testTransaction)
		t.Run("java, "+lookups, func(t *testing.T) { harness.Run(t, java(t, "Driver", url, newTopic())) })
	}
}

// warmUp moves one message through a broker. The first topics make it create
// system topics, and on a busy machine it closes topics that waited too long for those.
func (c *openCluster) warmUp(t *testing.T, broker int) error {
	topic := c.topicOn(t, broker)
	producer, err := c.direct.CreateProducer(pulsar.ProducerOptions{Topic: topic})
	if err != nil {
		return err
	}
	defer producer.Close()
	reader, err := c.direct.CreateReader(pulsar.ReaderOptions{Topic: topic, StartMessageID: pulsar.EarliestMessageID()})
	if err != nil {
		return err
	}
	defer reader.Close()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience/6)
	defer cancel()
	if _, err = producer.Send(ctx, &pulsar.ProducerMessage{Payload: []byte{0}}); err == nil {
		_, err = reader.Next(ctx)
	}
	return err
}

// testTransaction only commits. This client does not mark a message with its
// transaction, so brokers deliver what it aborts; the Java driver covers that.
func (c *client) testTransaction(t *testing.T) {
	ctx, topic := harness.Context(t), newTopic()
	consumer := c.consumer(t, pulsar.ConsumerOptions{Topic: topic})
	txn, err := c.NewTransaction(harness.Patience)
	harness.Check(t, err)
	_, err = c.producer(t, pulsar.ProducerOptions{Topic: topic}).Send(ctx, &pulsar.ProducerMessage{Key: "0", Payload: []byte{0}, Transaction: txn})
	harness.Check(t, err)
	if len(consumer.Chan()) > 0 {
		t.Error("a message came before its commit")
	}
	harness.Check(t, txn.Commit(ctx))
	receive(t, consumer, 0, 1)
}
