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
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"software.sslmate.com/src/go-pkcs12"
)

const (
	pemCertificate = "CERTIFICATE"
	pemTrusted     = "TRUSTED CERTIFICATE"
	pemKey         = "PRIVATE KEY"
	pemLockedKey   = "ENCRYPTED PRIVATE KEY"

	jksMagic   = "\xfe\xed\xfe\xed"
	jceksMagic = "\xce\xce\xce\xce"
)

// wanted says whether a file's keys are opened, which may take a password.
type wanted bool

const (
	certificatesOnly wanted = false
	withKeys         wanted = true
)

// keyMaterial is what a file holds.
type keyMaterial struct {
	certificates []*x509.Certificate
	keys         []crypto.PrivateKey
	// unordered is set for a store, whose certificates need not form one chain.
	unordered bool
}

// pairs joins each key to its certificate and the chain behind that.
func (m keyMaterial) pairs() (pairs []tls.Certificate) {
	for _, key := range m.keys {
		i := slices.IndexFunc(m.certificates, func(c *x509.Certificate) bool { return certifies(c, key) })
		if i < 0 {
			continue
		}
		pair := tls.Certificate{PrivateKey: key, Leaf: m.certificates[i]}
		for _, link := range m.chain(i) {
			pair.Certificate = append(pair.Certificate, link.Raw)
		}
		pairs = append(pairs, pair)
	}
	return pairs
}

func (m keyMaterial) chain(leaf int) []*x509.Certificate {
	chain, rest := []*x509.Certificate{m.certificates[leaf]}, slices.Delete(slices.Clone(m.certificates), leaf, leaf+1)
	if !m.unordered {
		return append(chain, rest...)
	}
	for {
		last := chain[len(chain)-1]
		issuer := slices.IndexFunc(rest, func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, last.RawIssuer) })
		if issuer < 0 || bytes.Equal(last.RawSubject, last.RawIssuer) {
			return chain
		}
		chain = append(chain, rest[issuer])
		rest = slices.Delete(rest, issuer, issuer+1)
	}
}

func certifies(certificate *x509.Certificate, key crypto.PrivateKey) bool {
	signer, signs := key.(crypto.Signer)
	public, compares := certificate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return signs && compares && public.Equal(signer.Public())
}

func (f keyFile) decode(raw []byte, want wanted) (keyMaterial, error) {
	switch {
	case bytes.HasPrefix(raw, []byte(jksMagic)):
		return f.fromJKS(raw, want)
	case bytes.HasPrefix(raw, []byte(jceksMagic)):
		return keyMaterial{}, fmt.Errorf("it is a JCEKS store, which Culvert cannot read; %s", f.convertStore())
	}
	if certificates, err := x509.ParseCertificates(raw); err == nil {
		return keyMaterial{certificates: certificates}, nil
	}
	if key, err := parseKey(raw); err == nil {
		return keyMaterial{keys: []crypto.PrivateKey{key}}, nil
	}
	if len(raw) > 1 && raw[0] == 0x30 && raw[1] >= 0x80 { // an ASN.1 sequence of any length that text cannot begin with
		return f.fromPKCS12(raw, want)
	}
	return f.fromPEM(raw, want)
}

func (f keyFile) convertStore() string {
	return fmt.Sprintf("convert it with `keytool -importkeystore -srckeystore %s -destkeystore converted.jks -deststoretype JKS`", f.path)
}

func (f keyFile) keepOneKey() string {
	return fmt.Sprintf("copy one, by the alias that `keytool -list -keystore %s` shows, with "+
		"`keytool -importkeystore -srckeystore %[1]s -srcalias ALIAS -destkeystore one.p12`", f.path)
}

func (f keyFile) fromPEM(raw []byte, want wanted) (keyMaterial, error) {
	text, err := decodeText(raw, encoding.Nop)
	if err != nil {
		return keyMaterial{}, err
	}
	var blocks []*pem.Block
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	found, err := f.fromBlocks(blocks, want)
	if err == nil && len(found.certificates) == 0 && slices.ContainsFunc(blocks, func(b *pem.Block) bool { return b.Type == pemTrusted }) {
		return found, fmt.Errorf("it holds a %s, whose limits Culvert cannot read; give plain certificates, "+
			"or convert one with `openssl x509 -in %s -out converted.pem`", pemTrusted, cmp.Or(f.path, "FILE"))
	}
	found.keys = found.keys[:min(len(found.keys), 1)] // OpenSSL and Java read no further either.
	return found, err
}

func (f keyFile) fromBlocks(blocks []*pem.Block, want wanted) (found keyMaterial, err error) {
	for _, block := range blocks {
		switch {
		case block.Type == pemCertificate:
			// One odd authority among the hundreds of a system must not spoil the rest.
			certificate, err := x509.ParseCertificate(block.Bytes)
			if err == nil {
				found.certificates = append(found.certificates, certificate)
			} else if want == withKeys {
				return found, err
			}
		case strings.HasSuffix(block.Type, pemKey) && want == withKeys:
			key, err := f.openKey(block)
			if err != nil {
				return found, err
			}
			found.keys = append(found.keys, key)
		}
	}
	return found, nil
}

func (f keyFile) openKey(block *pem.Block) (key crypto.PrivateKey, err error) {
	traditional := block.Headers["DEK-Info"] != ""
	switch {
	case !traditional && block.Type != pemLockedKey:
		return parseKey(block.Bytes)
	case f.keyPassword == "" && f.setting == clientConfigSetting:
		return nil, errors.New("the key is encrypted, and ssl.key.password is missing")
	case f.keyPassword == "":
		return nil, fmt.Errorf("the key is encrypted; decrypt it with `openssl pkey -in %s -out plain.key`", f.path)
	case traditional:
		var der []byte
		//nolint:staticcheck // The scheme is weak against an oracle, and nobody can query this one.
		der, err = x509.DecryptPEMBlock(block, []byte(f.keyPassword))
		if err == nil {
			key, err = parseKey(der)
		}
	default:
		key, err = pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(f.keyPassword))
	}
	switch {
	case err == nil:
		return key, nil
	// The libraries have no error types for a scheme that they lack.
	case strings.Contains(err.Error(), "supported") || strings.Contains(err.Error(), "unknown encryption"):
		return nil, fmt.Errorf("the key is encrypted by a scheme that Culvert cannot read, such as PBE-SHA1-3DES; "+
			"convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc -in %s -out converted.key`", cmp.Or(f.path, "KEY-FILE"))
	}
	return nil, errors.New("the key is encrypted, and ssl.key.password does not open it")
}

func parseKey(der []byte) (crypto.PrivateKey, error) {
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	key, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		return nil, fmt.Errorf("the key is damaged, or is not RSA, ECDSA or Ed25519: %w", err)
	}
	return key, nil
}

func (f keyFile) fromPKCS12(raw []byte, want wanted) (keyMaterial, error) {
	found, err := f.openPKCS12(raw, string(f.password), want)
	if err != nil && strings.Contains(err.Error(), "no MAC") {
		// The JDK's own store has no password, and Java then accepts any.
		found, err = f.openPKCS12(raw, "", want)
	}
	found.unordered = true
	switch {
	case err == nil:
		return found, nil
	case errors.Is(err, pkcs12.ErrIncorrectPassword) && f.setting != clientConfigSetting:
		return found, fmt.Errorf("it is a PKCS#12 store with a password; convert it with `openssl pkcs12 -nodes -in %s -out converted.pem`", f.path)
	case errors.Is(err, pkcs12.ErrIncorrectPassword):
		return found, errors.New("the store's password is missing or wrong")
	case strings.Contains(err.Error(), "exactly one key"):
		return found, fmt.Errorf("it holds several keys beside trusted certificates, which Culvert cannot read in PKCS#12; %s", f.convertStore())
	}
	return found, fmt.Errorf("it is not PEM, and Culvert cannot read it as PKCS#12 (%w); %s", err, f.convertStore())
}

// openPKCS12 tries the library's three readers, each of which takes one shape of store.
func (f keyFile) openPKCS12(raw []byte, password string, want wanted) (keyMaterial, error) {
	key, first, others, err := pkcs12.DecodeChain(raw, password)
	if err == nil {
		return keyMaterial{certificates: append([]*x509.Certificate{first}, others...), keys: []crypto.PrivateKey{key}}, nil
	}
	if trusted, err := pkcs12.DecodeTrustStore(raw, password); err == nil {
		return keyMaterial{certificates: trusted}, nil
	}
	//nolint:staticcheck // Only this one reads several keys. It mislabels them, and parseKey needs no label.
	if blocks, err := pkcs12.ToPEM(raw, password); err == nil {
		return f.fromBlocks(blocks, want)
	}
	return keyMaterial{}, err
}

func (f keyFile) fromJKS(raw []byte, want wanted) (keyMaterial, error) {
	// JKS hashes a password's UTF-16 units, and the library makes one unit of each byte.
	latin1 := charmap.ISO8859_1.NewEncoder()
	password, storeErr := latin1.Bytes([]byte(f.password))
	keyPassword, keyErr := latin1.Bytes([]byte(cmp.Or(f.keyPassword, f.password)))
	if storeErr != nil || keyErr != nil {
		return keyMaterial{}, fmt.Errorf("a password has characters beyond Latin-1, with which Culvert cannot open a JKS store; "+
			"copy it under a plainer one with `keytool -importkeystore -srckeystore %s -destkeystore converted.p12`", f.path)
	}
	store := keystore.New(keystore.WithOrderedAliases())
	err := store.Load(bytes.NewReader(raw), password)
	switch {
	case err == nil:
	case !strings.Contains(err.Error(), "invalid digest"):
		return keyMaterial{}, fmt.Errorf("the JKS store is damaged: %w", err)
	case f.password != "": // As in Java, a store without a password skips the closing checksum.
		return keyMaterial{}, errors.New("the store's password is wrong")
	}
	var blocks []*pem.Block
	for _, alias := range store.Aliases() {
		chain, _ := store.GetPrivateKeyEntryCertificateChain(alias) // Other entries have none.
		if want == certificatesOnly {
			// Java trusts a key's own certificate too, but not the chain behind it.
			chain = chain[:min(len(chain), 1)]
			if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
				chain = append(chain, entry.Certificate)
			}
		} else if store.IsPrivateKeyEntry(alias) {
			entry, err := store.GetPrivateKeyEntry(alias, keyPassword)
			if err != nil {
				return keyMaterial{}, fmt.Errorf("key %q does not open (check ssl.key.password): %w", alias, err)
			}
			blocks = append(blocks, &pem.Block{Type: pemKey, Bytes: entry.PrivateKey})
		}
		for _, certificate := range chain {
			blocks = append(blocks, &pem.Block{Type: pemCertificate, Bytes: certificate.Content})
		}
	}
	found, err := f.fromBlocks(blocks, want)
	found.unordered = true
	return found, err
}
