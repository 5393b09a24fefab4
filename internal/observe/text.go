package observe

import (
	"fmt"
	"unicode/utf8"
	"unique"

	"github.com/cespare/xxhash/v2"
)

// maxNameBytes bounds each text that a client chooses. Any Kafka topic fits.
const maxNameBytes = 320

// Shorten returns a name as it is kept. A long one ends in a hash of the whole,
// so that two stay apart, and so that a search can shorten its text alike.
func Shorten(name string) string {
	if len(name) <= maxNameBytes {
		return name
	}
	const endBytes = len("…12345678")
	return clip(name, maxNameBytes-endBytes) + fmt.Sprintf("…%08x", uint32(xxhash.Sum64String(name)))
}

// clip cuts between characters.
func clip(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return text
	}
	for maxBytes > 0 && !utf8.RuneStart(text[maxBytes]) {
		maxBytes--
	}
	return text[:maxBytes]
}

// shared is a copy of a string, which all clients share. The zero value is empty.
type shared unique.Handle[string]

func share(s string) shared { return shared(unique.Make(s)) }

func (s shared) String() string {
	if s == (shared{}) {
		return ""
	}
	return unique.Handle[string](s).Value()
}
