package observe

import "strconv"

// Codes is what a proxy knows about the error codes of its protocol.
type Codes struct {
	// Name returns the name of a code other than zero.
	Name func(code int16) string
	// Routine reports whether a request's error is a step of the protocol that
	// every healthy client meets, and so no sign of trouble. Nil means never.
	Routine func(Request) bool
	// Retriable reports whether a lost broker can be the cause of a code. Nil means never.
	Retriable func(code int16) bool
}

// SetCodes tells the listener about its protocol's error codes. Until then they
// are shown as numbers, and none is routine.
func (l *Listener) SetCodes(codes Codes) { l.codes.Store(&codes) }

func (l *Listener) routine(r Request) bool {
	codes := l.codes.Load()
	return codes != nil && codes.Routine != nil && codes.Routine(r)
}

func (l *Listener) retriable(code int16) bool {
	codes := l.codes.Load()
	return codes != nil && codes.Retriable != nil && codes.Retriable(code)
}

func (l *Listener) codeName(code int16) string {
	if code == 0 {
		return "ok"
	}
	if codes := l.codes.Load(); codes != nil {
		return codes.Name(code)
	}
	return strconv.Itoa(int(code))
}
