package wire

import "culvert/internal/observe"

// Codes describes Pulsar's error codes to an observer. An observer takes zero
// for success, so it is given UnknownError as -1.
var Codes = observe.Codes{Name: func(code int16) string { return Code(max(code, 0)).String() }}
