package transport

// Refusal is the step at which a client was turned away, before any Service saw it.
type Refusal int

// The steps, in the order in which a client takes them.
const (
	TooManyConnections Refusal = iota
	BadProxyHeader
	TooManyFromSource
	ByRule
	FailedTLS
	// Refusals is their number.
	Refusals
)

// String returns the name that metrics use.
func (r Refusal) String() string {
	return [Refusals]string{"max_connections", "proxy_header", "max_connections_per_source", "rule", "tls"}[r]
}

// Refused returns how many clients the Server has turned away for that cause.
func (s *Server) Refused(cause Refusal) uint64 { return s.refused[cause].Load() }
