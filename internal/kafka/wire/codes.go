package wire

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/observe"
)

// Codes describes Kafka's error codes to an observer.
var Codes = observe.Codes{Name: ErrorName, Routine: isRoutine, Retriable: func(code int16) bool { return kerr.IsRetriable(kerr.ErrorForCode(code)) }}

// ErrorName returns the name that Kafka gives an error code today.
func ErrorName(code int16) string {
	known := kerr.TypedErrorForCode(code)
	switch {
	case known == nil || known.Code != code:
		return strconv.Itoa(int(code))
	case code == kerr.NotLeaderForPartition.Code:
		return "NOT_LEADER_OR_FOLLOWER" // kerr keeps the name from before Kafka 2.6.
	}
	return known.Message
}

func isRoutine(r observe.Request) bool {
	switch r.Code {
	case kerr.MemberIDRequired.Code, kerr.RebalanceInProgress.Code, kerr.ConcurrentTransactions.Code:
		return true
	case kerr.CoordinatorLoadInProgress.Code:
		return r.API == "InitProducerID" // A broker says so whenever it fetches a new block of ids.
	default:
		return r.Code == kerr.UnsupportedVersion.Code && r.API == "ApiVersions"
	}
}
