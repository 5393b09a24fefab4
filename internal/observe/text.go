package observe

import (
	"fmt"
	"unicode/utf8"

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
