package harness

import (
	"testing"

	"culvert/internal/certtest"
)

// Certificate is a certificate and its key, as PEM files.
type Certificate = certtest.Certificate

// NewCA returns a new certificate authority.
func NewCA(t testing.TB) *Certificate {
	t.Helper()
	return certtest.NewCA(t)
}
