package share_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/memory"
)

func TestASessionGrowsOnlyWhileThereIsMemoryForIt(t *testing.T) {
	const budget, step = 16 << 20, 1000
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		proxy := c.Proxy(kafka.Options{Budgets: memory.NewBudgets(budget)})
		greedy := connect(t, proxy, topic, "greedy")
		var code int16
		var peak int64
		for next := int32(0); code == 0; {
			more := make([]int32, step)
			for i := range more {
				more[i], next = next, next+1
			}
			code = greedy.Do(greedy.request(nil, more...)).(*kmsg.ShareFetchResponse).ErrorCode
			peak = max(peak, proxy.BudgetUsed())
		}
		expect(t, "the code", code, kerr.ShareSessionLimitReached.Code)
		if left := proxy.BudgetUsed(); peak < budget/8 || peak > budget || left > peak/10 {
			t.Errorf("the session held %d bytes of %d, and %d after its end", peak, budget, left)
		}
	})
}

func TestAConnectionHasSixteenSessionsAtMost(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		worker := connect(t, c.Proxy(kafka.Options{}), topic, "")
		open := func(member int) int16 {
			worker.member, worker.epoch = fmt.Sprint(member), 0
			return worker.Do(worker.request(nil, 0)).(*kmsg.ShareFetchResponse).ErrorCode
		}
		for member := range 16 {
			expect(t, "the code", open(member), 0)
		}
		expect(t, "the code for one more", open(16), kerr.ShareSessionLimitReached.Code)
	})
}
