package transport

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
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

	loaded  atomic.Pointer[loadedKeys]
	loading atomic.Bool
}

// loadedKeys are the last good keys, and the files as they were at the last attempt.
type loadedKeys struct {
	keys  Keys
	files []os.FileInfo
}

// NewKeyring calls load now, and again at the first handshake after a change
// to one of the files.
func NewKeyring(load func() (Keys, error), log *slog.Logger, files ...string) (*Keyring, error) {
	k := &Keyring{load: load, files: files, log: log}
	seen := k.stat()
	keys, err := load()
	if err != nil {
		return nil, err
	}
	k.loaded.Store(&loadedKeys{keys, seen})
	return k, nil
}

// Certificate returns the one that the next handshake will show. It is nil if
// there is none, or no Keyring.
func (k *Keyring) Certificate() *x509.Certificate {
	if k == nil {
		return nil
	}
	chain := k.current().Certificate
	if chain == nil {
		return nil
	}
	leaf, _ := x509.ParseCertificate(chain.Certificate[0]) // It was parsed when it was loaded.
	return leaf
}

// current keeps the last good keys while the files are unusable, as they are
// between the writing of a new certificate and that of its key. While one
// handshake loads changed files, the others go on with the previous keys.
func (k *Keyring) current() Keys {
	last, seen := k.loaded.Load(), k.stat()
	if slices.EqualFunc(last.files, seen, unchanged) {
		return last.keys
	}
	alreadyLoading := k.loading.Swap(true)
	if alreadyLoading {
		return last.keys
	}
	defer k.loading.Store(false)
	keys, err := k.load()
	if err != nil {
		k.log.Warn("changed TLS files are unusable; the previous ones stay in use", "error", err)
		keys = k.loaded.Load().keys
	} else {
		k.log.Info("TLS files reloaded", "files", k.files)
	}
	k.loaded.Store(&loadedKeys{keys, seen})
	return keys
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
