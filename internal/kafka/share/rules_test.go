package share_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/filter"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/rule"
)

func TestADenialReachesASessionThatNamesNothing(t *testing.T) {
	for phrase, denial := range map[string]*kerr.Error{"topic=jobs deny": kerr.TopicAuthorizationFailed, "group=workers deny": kerr.GroupAuthorizationFailed} {
		run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
			live := new(rule.Live)
			worker := connect(t, c.Proxy(kafka.Options{Filters: filter.Options{Rules: live}}), topic, "a")
			worker.fetch(nil, 0)
			live.Replace(c.Rules(phrase))
			topic.Append(0, "secret")
			got := kafkatest.Ask[*kmsg.ShareFetchResponse](worker.Client, worker.request(nil)).Topics[0].Partitions[0]
			if got.ErrorCode != denial.Code || len(got.Records) > 0 {
				t.Errorf("%s: got %+v", phrase, got)
			}
			live.Replace(nil)
			if n := worker.fetch(nil).count(); n != 1 {
				t.Errorf("%s: %d records after its end", phrase, n)
			}
		})
	}
}
