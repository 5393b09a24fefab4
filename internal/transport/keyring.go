package transport

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"
	"slices"
	"sync"
)

// Keys are what one side of a TLS connection holds.
type Keys struct {
	// Certificate is shown to the peer. It may be nil towards brokers.
	Certificate *tls.Certificate
	// Alternatives are for a broker that does not accept Certificate's issuer.
	Alternatives []tls.Certificate
	// Authorities verify the peer. Nil means the system's for a broker, and
	// that a client needs no certificate.
	Authorities *x509.CertPool
}

// Keyring holds Keys, and loads them again when one of their files has changed.
type Keyring struct {
	load  func() (Keys, error)
	files []string
	log   *slog.Logger

	mu   sync.Mutex // guards the fields below
	keys Keys
	seen []os.FileInfo
}

// NewKeyring calls load now, and again at the first handshake after a change
// to one of the files.
func NewKeyring(load func() (Keys, error), log *slog.Logger, files ...string) (*Keyring, error) {
	k := &Keyring{load: load, files: files, log: log}
	k.seen = k.stat()
	var err error
	if k.keys, err = load(); err != nil {
		return nil, err
	}
	return k, nil
}

// current keeps the last good keys while the files are unusable, as they are
// between the writing of a new certificate and that of its key.
func (k *Keyring) current() Keys {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.stat()
	if slices.EqualFunc(k.seen, now, unchanged) {
		return k.keys
	}
	k.seen = now
	if keys, err := k.load(); err != nil {
		k.log.Warn("changed TLS files are unusable; the previous ones stay in use", "error", err)
	} else {
		k.log.Info("TLS files reloaded", "files", k.files)
		k.keys = keys
	}
	return k.keys
}

// stat gives nil for a missing file, which load then reports.
func (k *Keyring) stat() []os.FileInfo {
	infos := make([]os.FileInfo, len(k.files))
	for i, file := range k.files {
		infos[i], _ = os.Stat(file)
	}
	return infos
}

func unchanged(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
