package config

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"culvert/internal/transport"
)

const (
	pemCertificate = "CERTIFICATE"
	pemKey         = "PRIVATE KEY"
	pemLockedKey   = "ENCRYPTED PRIVATE KEY"

	jksMagic    = "\xfe\xed\xfe\xed"
	pkcs12Magic = "\x30\x82" // the start of a long DER sequence
)

// keyFiles are the sources of one side's TLS keys.
type keyFiles struct{ certificate, key, authorities keyFile }

// keyFile is PEM text, or a file of PEM, JKS or PKCS#12.
type keyFile struct {
	setting string // to blame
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
		text, err := k.authorities.read(false)
		if err != nil {
			return keys, err
		}
		keys.Authorities = x509.NewCertPool()
		if !keys.Authorities.AppendCertsFromPEM(text) {
			return keys, k.authorities.problem(errors.New("it holds no certificate; give a PEM file with BEGIN CERTIFICATE"))
		}
	}
	if k.certificate.given() {
		keys.Certificate, err = k.loadPair()
	}
	return keys, err
}

func (k keyFiles) loadPair() (*tls.Certificate, error) {
	chain, err := k.certificate.read(true)
	if err != nil {
		return nil, err
	}
	key := chain
	if k.key.given() {
		if key, err = k.key.read(true); err != nil {
			return nil, err
		}
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, k.certificate.problem(fmt.Errorf("%w; give a certificate and the private key that belongs to it", err))
	}
	return &pair, nil
}

// read returns the content as unencrypted PEM. Of a store it takes the key
// with its chain if identity is set, and the certificates otherwise.
func (f keyFile) read(identity bool) (text []byte, err error) {
	raw := []byte(f.inline)
	if f.path != "" {
		if raw, err = os.ReadFile(string(f.path)); err != nil {
			return nil, problem(f.setting, "%w", err)
		}
	}
	var blocks []*pem.Block
	switch {
	case bytes.HasPrefix(raw, []byte(jksMagic)):
		blocks, err = f.fromJKS(raw, identity)
	case bytes.HasPrefix(raw, []byte(pkcs12Magic)):
		blocks, err = f.fromPKCS12(raw, identity)
	default:
		blocks, err = f.fromPEM(raw, identity)
	}
	if err != nil {
		return nil, f.problem(err)
	}
	for _, block := range blocks {
		text = append(text, pem.EncodeToMemory(block)...)
	}
	return text, nil
}

func (f keyFile) fromPEM(raw []byte, identity bool) (blocks []*pem.Block, err error) {
	text, err := decodeText(raw)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == pemLockedKey && identity {
			key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(f.keyPassword))
			if err != nil {
				return nil, fmt.Errorf("the key is encrypted and its password is missing or wrong; `openssl pkey` decrypts it: %w", err)
			}
			if block, err = keyBlock(key); err != nil {
				return nil, err
			}
		}
		blocks = append(blocks, block)
	}
	return blocks, nil
}

func (f keyFile) fromPKCS12(raw []byte, identity bool) (blocks []*pem.Block, err error) {
	key, first, chain, err := pkcs12.DecodeChain(raw, string(f.password))
	if err == nil {
		// keytool keeps the order of import, so an authority may come first.
		chain = append([]*x509.Certificate{first}, chain...)
		if i := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return certifies(c, key) }); i > 0 {
			chain[0], chain[i] = chain[i], chain[0]
		}
	} else if !identity {
		chain, err = pkcs12.DecodeTrustStore(raw, string(f.password))
	}
	if err != nil {
		return nil, fmt.Errorf("it is not PEM, and does not open as PKCS#12 (check the store's password): %w", err)
	}
	for _, certificate := range chain {
		blocks = append(blocks, &pem.Block{Type: pemCertificate, Bytes: certificate.Raw})
	}
	if !identity {
		return blocks, nil
	}
	block, err := keyBlock(key)
	return append(blocks, block), err
}

func (f keyFile) fromJKS(raw []byte, identity bool) (blocks []*pem.Block, err error) {
	store := keystore.New(keystore.WithOrderedAliases())
	err = store.Load(bytes.NewReader(raw), []byte(f.password))
	// As in Java, a store without a password skips the closing checksum.
	if err != nil && (f.password != "" || !strings.Contains(err.Error(), "invalid digest")) {
		return nil, fmt.Errorf("it does not open as JKS (check the store's password): %w", err)
	}
	for _, alias := range store.Aliases() {
		if !identity {
			if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
				blocks = append(blocks, &pem.Block{Type: pemCertificate, Bytes: entry.Certificate.Content})
			}
		} else if store.IsPrivateKeyEntry(alias) {
			entry, err := store.GetPrivateKeyEntry(alias, []byte(cmp.Or(f.keyPassword, f.password)))
			if err != nil {
				return nil, fmt.Errorf("key %q does not open (check ssl.key.password): %w", alias, err)
			}
			for _, certificate := range entry.CertificateChain {
				blocks = append(blocks, &pem.Block{Type: pemCertificate, Bytes: certificate.Content})
			}
			return append(blocks, &pem.Block{Type: pemKey, Bytes: entry.PrivateKey}), nil
		}
	}
	return blocks, nil
}

func certifies(certificate *x509.Certificate, key any) bool {
	signer, signs := key.(crypto.Signer)
	public, compares := certificate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return signs && compares && public.Equal(signer.Public())
}

func keyBlock(key any) (*pem.Block, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return &pem.Block{Type: pemKey, Bytes: der}, err
}
