package config

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"culvert/internal/transport"
)

// keyFiles are the sources of one side's TLS keys.
type keyFiles struct{ certificate, key, authorities keyFile }

// keyFile is PEM text, a file of PEM, JKS or PKCS#12, or a directory of authorities.
type keyFile struct {
	setting string // Errors name this setting.
	path    Path
	inline  Secret
	// password opens a store, and keyPassword a key if it has its own.
	password, keyPassword Secret
}

func (f keyFile) given() bool { return f.path != "" || f.inline != "" }

func (f keyFile) problem(err error) error {
	return problem(f.setting, "%s: %w", cmp.Or(string(f.path), "the PEM text"), err)
}

func (k keyFiles) keyring(log *slog.Logger) (*transport.Keyring, error) {
	var paths []string
	for _, file := range []keyFile{k.certificate, k.key, k.authorities} {
		if file.path != "" {
			paths = append(paths, string(file.path))
		}
	}
	return transport.NewKeyring(k.load, log, paths...)
}

func (k keyFiles) load() (keys transport.Keys, err error) {
	if k.authorities.given() {
		keys.Authorities, err = k.authorities.loadAuthorities()
		if err != nil {
			return keys, err
		}
	}
	if k.certificate.given() {
		pairs, err := k.loadPairs()
		if err != nil {
			return keys, err
		}
		keys.Certificate, keys.Alternatives = &pairs[0], pairs[1:]
	}
	return keys, nil
}

func (f keyFile) loadAuthorities() (*x509.CertPool, error) {
	found, err := f.read(certificatesOnly)
	if err != nil {
		return nil, err
	}
	if len(found.certificates) == 0 {
		return nil, f.problem(errNoCertificate)
	}
	pool := x509.NewCertPool()
	for _, certificate := range found.certificates {
		pool.AddCert(certificate)
	}
	return pool, nil
}

var errNoCertificate = errors.New("it holds no certificate; give a PEM file with BEGIN CERTIFICATE")

// loadPairs returns each key with its chain, and at least one.
func (k keyFiles) loadPairs() ([]tls.Certificate, error) {
	found, err := k.certificate.read(withKeys)
	if err != nil {
		return nil, err
	}
	keySource := k.certificate
	if k.key.given() {
		keySource = k.key
		separate, err := k.key.read(withKeys)
		if err != nil {
			return nil, err
		}
		found.keys = separate.keys
	}
	switch {
	case len(found.certificates) == 0:
		return nil, k.certificate.problem(errNoCertificate)
	case len(found.keys) == 0:
		return nil, keySource.problem(errors.New("it holds no private key; give a certificate and the private key that belongs to it"))
	}
	pairs := found.pairs()
	if len(pairs) == 0 {
		return nil, k.certificate.problem(errors.New("the private key does not match; give a certificate and the private key that belongs to it"))
	}
	// A broker says which issuers it accepts, and nothing else tells two keys apart.
	for i, pair := range pairs {
		if slices.ContainsFunc(pairs[:i], func(other tls.Certificate) bool { return bytes.Equal(other.Leaf.RawIssuer, pair.Leaf.RawIssuer) }) {
			return nil, keySource.problem(fmt.Errorf("it holds several keys from the issuer %q, and Culvert will not guess which to show; %s",
				pair.Leaf.Issuer, keySource.keepOneKey()))
		}
	}
	return pairs, nil
}

func (f keyFile) read(want wanted) (keyMaterial, error) {
	raw, err := f.bytes()
	if err != nil {
		return keyMaterial{}, problem(f.setting, "%w", err)
	}
	found, err := f.decode(raw, want)
	if err != nil {
		return found, f.problem(err)
	}
	return found, nil
}

func (f keyFile) bytes() ([]byte, error) {
	if f.path == "" {
		return []byte(f.inline), nil
	}
	entries, err := os.ReadDir(string(f.path))
	if err != nil {
		raw, err := os.ReadFile(string(f.path))
		return append(raw, f.inline...), err
	}
	// Like OpenSSL, this passes over what it cannot read in a directory of authorities.
	raw := []byte(f.inline)
	for _, entry := range entries {
		content, _ := os.ReadFile(filepath.Join(string(f.path), entry.Name()))
		raw = append(append(raw, '\n'), content...)
	}
	return raw, nil
}
