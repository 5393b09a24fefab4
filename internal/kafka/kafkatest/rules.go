package kafkatest

import (
	"culvert/internal/config"
	"culvert/internal/rule"
)

// Rules reads rules as the flag of a listener with a rehearsal does.
func (c *Cluster) Rules(phrases ...string) []rule.Rule {
	c.t.Helper()
	written := make(config.Rules, len(phrases))
	for i, phrase := range phrases {
		c.must(written[i].UnmarshalText([]byte(phrase)))
	}
	rules, err := written.ForKafka(true)
	c.must(err)
	return rules
}
