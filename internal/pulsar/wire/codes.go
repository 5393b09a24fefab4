package wire

import (
	"math"
	"net/http"
	"strconv"

	"culvert/internal/observe"
)

// HTTP is the API under which an observer counts HTTP requests. Their code is the status, from 400 on.
const HTTP = "HTTP"

// Codes describes Pulsar's error codes to an observer.
var Codes = observe.Codes{
	Name: func(code int16) string {
		if code >= http.StatusBadRequest {
			return "HTTP " + strconv.Itoa(int(code))
		}
		return Code(max(code, 0)).String()
	},
	// Admin clients ask whether something exists by trying it.
	Routine: func(r observe.Request) bool { return r.Code == http.StatusNotFound || r.Code == http.StatusConflict },
	Retriable: func(code int16) bool {
		return Code(code) == ServiceNotReady || Code(code) == MetadataError || Code(code) == PersistenceError || code >= http.StatusBadGateway
	},
}

// Observed returns the code as an observer counts it. That takes zero for
// success, so UnknownError is -1.
func (c Code) Observed() int16 {
	if c == 0 || c > math.MaxInt8 {
		return -1
	}
	return int16(c)
}
