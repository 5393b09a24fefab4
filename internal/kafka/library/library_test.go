package library

import (
	"strings"
	"testing"
)

func TestOnlyLibrariesKnownToCopeTellIDsApart(t *testing.T) {
	for software, want := range map[string]bool{
		"apache-kafka-java 3.9.2":                     true,
		"apache-kafka-java unknown":                   true,
		"kgo v1.22.3":                                 true,
		"kgo v1.20.7":                                 false,
		"kgo unknown":                                 false,
		"librdkafka 2.14.2":                           true,
		"librdkafka 2.10.0":                           false,
		"librdkafka 2.0.2":                            false,
		"confluent-kafka-python 2.16.2":               true,
		"confluent-kafka-python 2.16.0-rdkafka-2.8.0": false,
		"node-rdkafka 3.6.0-librdkafka-2.15.0":        true,
		"sarama v1.62.0":                              true,
		"sarama v1.43.3":                              false,
		"sarama dev":                                  false,
		"kafka-python 3.0.13":                         false,
		"homegrown 9.9.9":                             false,
		" ":                                           false,
	} {
		name, version, _ := strings.Cut(software, " ")
		if got := Recognise(Hello{Name: name, Version: version}); got.TellsIDsApart != want {
			t.Errorf("%q: got %+v, want %v", software, got, want)
		}
	}
}

func FuzzRecognise(f *testing.F) {
	f.Add("librdkafka", "2.9.0-rdkafka-2.8.0")
	f.Fuzz(func(t *testing.T, name, version string) {
		if got := Recognise(Hello{Name: name, Version: version}); got.Verdict() == "" || name == "" && got.TellsIDsApart && !strings.Contains(version, "rdkafka") {
			t.Errorf("got %+v", got)
		}
	})
}
