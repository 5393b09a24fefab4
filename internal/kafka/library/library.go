// Package library holds what is known about Kafka's client libraries, where
// Culvert has to treat them differently. A library is recognised by what it
// says in ApiVersions (KIP-511).
package library

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Library is the habits of one version of a client library. The zero value is
// the cautious choice for one that is not known.
type Library struct {
	// TellsIDsApart is set if it keeps a connection for each broker id although
	// they share an address, and lists each group once. Others stop consuming
	// without an error, or repeat groups.
	TellsIDsApart bool
	// Patient is set if it waits at least twice as long for the answer to a
	// Produce as the timeout that it gives the broker.
	Patient bool
	// Forsakes is set if it closes its connection to a broker that has left the
	// cluster's list, and sends again what was in flight there.
	Forsakes bool
	NoNews   NoNews

	named  bool    // It has given some name.
	family *family // It is nil unless that name is known.
}

// Verdict says in words why it does or does not tell ids apart.
func (l Library) Verdict() string {
	switch f := l.family; {
	case !l.named:
		return "it has not named its library"
	case f == nil:
		return "its library is not known to tell ids at one address apart"
	case f.since == nil:
		return f.name + " repeats groups when ids share an address"
	case l.TellsIDsApart:
		return f.name + " tells ids at one address apart"
	default:
		return fmt.Sprintf("%s needs version %s for several ids at one address", f.name, strings.Trim(strings.ReplaceAll(fmt.Sprint(f.since), " ", "."), "[]"))
	}
}

// NoNews is how a Fetch answer tells a library that a partition's leader has
// not been heard from.
type NoNews uint8

// The ways to say so.
const (
	// Unknown gives -1 for the watermarks, which Java and franz-go ignore.
	Unknown NoNews = iota
	// Omit leaves the partition out. librdkafka takes any watermark for news.
	Omit
	// Repeat gives the watermarks that it has already, to a library that shows
	// its application whatever it got last.
	Repeat
)

// family is a library with all its versions.
type family struct {
	name    string
	matches *regexp.Regexp // It is tried on the name and the version, joined by a space.
	// since is the first version that tells ids apart. Nil means that none does.
	since    []int
	patient  bool
	forsakes bool
	noNews   NoNews
}

var families = []family{
	{name: "Java", matches: regexp.MustCompile(`^apache-kafka-java `), since: []int{}},
	// Earlier versions name themselves on only one of their connections to a broker.
	{name: "franz-go", matches: regexp.MustCompile(`^kgo `), since: []int{1, 21}, patient: true, forsakes: true},
	// From 2.10 it tells ids apart, but it repeats groups until 2.14.2.
	{name: "librdkafka", matches: regexp.MustCompile(`rdkafka|^confluent-kafka-`), since: []int{2, 14, 2}, patient: true, forsakes: true, noNews: Omit},
	// Earlier versions ask for Metadata without waiting for the answer to ApiVersions.
	{name: "sarama", matches: regexp.MustCompile(`^sarama `), since: []int{1, 46}, patient: true, forsakes: true, noNews: Repeat},
	{name: "kafka-python", matches: regexp.MustCompile(`^kafka-python `), noNews: Repeat},
}

var (
	// A wrapper gives its own version first, as in 2.9.0-rdkafka-2.8.0.
	versionNumbers = regexp.MustCompile(`^(?:.*rdkafka-)?v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})`)
	// These libraries send no name, but it starts their default client id.
	showsLastWatermarks = regexp.MustCompile(`^(aiokafka|faust|kafka-python|sarama)`)
)

// Hello is what a client has said about itself.
type Hello struct {
	Name, Version, ClientID string
	// NamesBrokers is set if its ApiVersions has the fields of KIP-1242.
	NamesBrokers bool
}

// Recognise returns the habits of the library that has said hello.
func Recognise(hello Hello) Library {
	i := slices.IndexFunc(families, func(f family) bool { return f.matches.MatchString(hello.Name + " " + hello.Version) })
	if i < 0 {
		return stranger(hello)
	}
	f := &families[i]
	return Library{
		TellsIDsApart: f.since != nil && (hello.NamesBrokers || slices.Compare(numbers(hello.Version), f.since) >= 0),
		Patient:       f.patient, Forsakes: f.forsakes, NoNews: f.noNews, named: true, family: f,
	}
}

func stranger(hello Hello) Library {
	l := Library{named: hello.Name != ""}
	if showsLastWatermarks.MatchString(hello.ClientID) {
		l.NoNews = Repeat
	}
	return l
}

func numbers(version string) (found []int) {
	if match := versionNumbers.FindStringSubmatch(version); match != nil {
		for _, digits := range match[1:] {
			n, _ := strconv.Atoi(digits)
			found = append(found, n)
		}
	}
	return found
}
