package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"regexp"
	"slices"
	"strings"
)

// alert is the text of the alert that the peer sent, if that is what err is.
// crypto/tls has no exported type for it.
func alert(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err.Error()
	}
	return ""
}

func is[T error](err error) bool {
	_, ok := errors.AsType[T](err)
	return ok
}

func clientTLSAdvice(err error) string {
	record, notTLS := errors.AsType[tls.RecordHeaderError](err)
	start := string(record.RecordHeader[:])
	switch {
	case start == "PROXY" || start == "\r\n\r\n\x00":
		return "it sent a PROXY header; add its network to --proxy-protocol-from"
	case notTLS:
		return "it spoke plaintext to a TLS listener; turn TLS on in the client (security.protocol=SSL or pulsar+ssl://), or remove --tls-cert"
	case is[*tls.CertificateVerificationError](err):
		return "its certificate is not valid under --tls-client-ca; give it one that is"
	case strings.Contains(err.Error(), "didn't provide a certificate"):
		return "it showed no certificate; give it one signed by --tls-client-ca, or remove that setting"
	// OpenSSL sends its TLS 1.3 alert unencrypted, which reads as a bad MAC.
	case alert(err) != "" || strings.Contains(err.Error(), "bad record MAC"):
		return "it rejected Culvert's certificate; make it trust the issuer of --tls-cert, which must name the host that the client dials"
	default:
		return "the handshake failed; the client needs TLS 1.2 or later"
	}
}

var hostName = regexp.MustCompile(`^[\w.-]+$`)

// nameAdvice offers a name that the certificate passes under, if it has one.
func nameAdvice(certificate *x509.Certificate) string {
	const unchecked = "to check only the issuer, put ssl.endpoint.identification.algorithm= and security.protocol in a --client-config file"
	names := slices.Clone(certificate.DNSNames)
	for _, address := range certificate.IPAddresses {
		names = append(names, address.String())
	}
	for _, name := range names {
		name = strings.Replace(name, "*", "broker", 1)
		if hostName.MatchString(name) {
			return "its certificate is for another name; add --broker-tls-server-name " + name + " if every broker's has that name, or, " + unchecked
		}
	}
	return "its certificate names no host; issue one with a subjectAltName, or, " + unchecked
}

func brokerTLSAdvice(err error) string {
	mismatch, misnamed := errors.AsType[x509.HostnameError](err)
	switch {
	case misnamed:
		return nameAdvice(mismatch.Certificate)
	case is[x509.UnknownAuthorityError](err):
		return "its certificate has an unknown issuer; give that authority's certificate in --broker-tls-ca"
	case is[*tls.CertificateVerificationError](err) || is[x509.CertificateInvalidError](err):
		return "its certificate is not valid; renew it, or check --broker-tls-ca and this machine's clock"
	case is[tls.RecordHeaderError](err) || hungUp(err):
		return "it did not answer in TLS; if this port is plaintext, remove --broker-tls and its options or use the TLS port"
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
		return "it did not answer; it is stalled, or this port is plaintext and --broker-tls should go"
	case strings.Contains(alert(err), "certificate") || strings.Contains(alert(err), "handshake failure"):
		return "it refused Culvert; if it wants a client certificate, give one that it trusts in --broker-tls-cert and --broker-tls-key"
	default:
		return "the handshake failed; the broker needs TLS 1.2 or later"
	}
}
