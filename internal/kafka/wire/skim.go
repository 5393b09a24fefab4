package wire

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
)

// These functions are for buffer.Reader.Skim. They look at all of a frame but its
// records. What is wrong with it is found again once it is whole.

// To skim a partition costs about as much as to copy worthSkimming bytes. The skim of
// an answer ends once its counts show fewer for each, and the rest is read into memory.
const worthSkimming = 512

// SkimRequest skims a Produce, and leaves any other request alone.
func SkimRequest(arriving *buffer.Frame) {
	r, err := ReadRequest(arriving)
	if err == nil && r.Key == kmsg.Produce.Int16() && r.Version >= 0 && r.Version <= ProduceByID {
		_, _ = r.CountRequest()
	}
}

// SkimResponse skims the answer to a Fetch, and leaves any other alone.
func SkimResponse(arriving *buffer.Frame, api API, correlation int32) {
	body, err := ReadResponse(arriving, api, correlation)
	if err == nil && api.Key == kmsg.Fetch.Int16() {
		_, _ = walkFetchResponse(body, worthSkimming, func(Fetched) {})
	}
}
