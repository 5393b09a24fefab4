package kafkatest

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Estrange restarts the broker as one of another cluster, with the same id and
// address, until leave restarts it as ours. It still reads and writes our topics.
func (b *Broker) Estrange(clusterID string) (leave func()) {
	b.Stop()
	remove := b.Intercept(kmsg.Metadata, func(call *Call) kmsg.Response {
		response, ok := call.Execute().(*kmsg.MetadataResponse)
		if !ok {
			return nil
		}
		response.ClusterID = &clusterID
		return response
	})
	b.Start()
	return func() {
		b.Stop()
		remove()
		b.Start()
	}
}

// FreezeMetadata makes the broker describe the topic as it is now, until thaw.
func (b *Broker) FreezeMetadata(topic *Topic) (thaw func()) {
	node := b.door.enter()
	defer node.Close()
	stale, err := exchange(node, DefaultClientID, topic.Metadata())
	b.cluster.must(err)
	return b.Intercept(kmsg.Metadata, func(call *Call) kmsg.Response {
		answer := *stale.(*kmsg.MetadataResponse)
		answer.Version = call.Request.GetVersion()
		if asked := call.Request.(*kmsg.MetadataRequest).Topics; asked != nil && len(asked) == 0 {
			answer.Topics = nil
		}
		return &answer
	})
}
