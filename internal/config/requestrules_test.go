package config

import (
	"strings"
	"testing"
)

func TestABadRuleAboutRequestsNamesItsCause(t *testing.T) {
	const kafka, pulsar = "kafka: {brokers: a:9092, rehearse: true, ", "pulsar: {brokers: a, rehearse: true, "
	for file, want := range map[string]string{
		"kafka: {brokers: a:9092, rules: close":               "allow that with rehearse",
		kafka + "rules: api=Prodcue close":                    "the closest is Produce",
		kafka + "rules: api=SaslAuthenticate close":           "would never act",
		kafka + "rules: api=ApiVersions deny":                 "would never act",
		kafka + "rules: api=Produce error=NOT_ENOUGH_REPLICA": "the closest is NOT_ENOUGH_REPLICAS",
		kafka + "rules: error=NOT_ENOUGH_REPLICAS":            "needs an api",
		kafka + "rules: api=Produce error":                    "has no value",
		kafka + "rules: down":                                 "which broker",
		kafka + "rules: broker=kafka-1 down":                  "not a broker's id",
		kafka + "rules: broker=1 deny":                        "each election",
		kafka + "rules: close silence":                        "more than one",
		kafka + "rules: delay=2":                              "not a duration",
		kafka + "rules: delay=1h":                             "too long",
		kafka + "rules: close for=0s":                         "cannot be zero",
		kafka + "rules: close times=0":                        "at least 1",
		kafka + "rules: close probability=10":                 "not a probability",
		kafka + "rules: close probability=NaN":                "not a probability",
		kafka + "rules: close seed=3":                         "nothing random",
		kafka + "rules: close deny":                           "two rules",
		kafka + "rules: topic=a deny for=1m":                  "only a fault",
		kafka + "rules: topic=a connections=1":                "whole clients",
		kafka + "access-log-only: audti":                      `did you mean "audit"`,
		kafka + "access-log-only: [{api: SEND}]":              "no API is called",
		kafka + "metric-labels: [team]":                       "not a choice",
		kafka + "metric-series: 0":                            "cannot be zero",
		pulsar + "rules: topic=a deny":                        "only whole clients",
		pulsar + "rules: throttle=1s":                         "delay, close, silence and lose-answer",
		pulsar + "rules: api=LOOKUP lose-answer":              "only the answer to SEND",
		pulsar + "rules: api=Produce close":                   "the closest is PRODUCER",
		pulsar + "rules: api=HTTP close":                      "would never act",
	} {
		_, err := load(t, file+"}")
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), ":1: ") {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}
