package transport

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
)

// verifyServer checks a server's chain, and that it is for name unless that is
// empty. Unlike crypto/tls, and like Java and OpenSSL, it takes the common name
// of a certificate that lists no DNS name: keytool makes such by default.
func verifyServer(presented []*x509.Certificate, authorities *x509.CertPool, name string) error {
	options := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool()}
	for _, certificate := range presented[1:] {
		options.Intermediates.AddCert(certificate)
	}
	leaf := *presented[0]
	chains, err := leaf.Verify(options)
	if err == nil && name != "" {
		// An authority's limits on names were not checked against the common name.
		if len(leaf.DNSNames) == 0 && leaf.Subject.CommonName != "" && !slices.ContainsFunc(slices.Concat(chains...), limitsNames) {
			leaf.DNSNames = []string{leaf.Subject.CommonName}
		}
		err = leaf.VerifyHostname(name)
	}
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: presented, Err: err}
	}
	return nil
}

func limitsNames(authority *x509.Certificate) bool {
	return len(authority.PermittedDNSDomains)+len(authority.ExcludedDNSDomains) > 0
}
