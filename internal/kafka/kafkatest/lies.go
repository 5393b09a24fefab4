package kafkatest

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Estrange restarts the broker as one of another cluster, with the same id and
// address, until leave restarts it as ours. It still reads and writes our topics.
func (b *Broker) Estrange(clusterID string) (leave func()) {
	b.Stop()
	remove := b.Intercept(AnyKey, func(call *Call) kmsg.Response {
		if asked, greets := call.Request.(*kmsg.ApiVersionsRequest); greets && asked.ClusterID != nil && *asked.ClusterID != clusterID {
			return &kmsg.ApiVersionsResponse{Version: asked.Version, ErrorCode: kerr.RebootstrapRequired.Code}
		}
		response := call.Execute()
		if metadata, ok := response.(*kmsg.MetadataResponse); ok {
			metadata.ClusterID = &clusterID
		}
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
