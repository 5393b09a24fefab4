package clientconfig

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"culvert/internal/certtest"
	"culvert/test/harness"
)

const password = "changeit"

// shell runs commands in dir, and types the password at each of their prompts.
func shell(t *testing.T, dir, commands string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", commands)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(strings.Repeat(password+"\n", 4))
	cmd.Env = append(os.Environ(), "LC_ALL=C.UTF-8", "JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
	harness.Run(t, cmd)
}

func secured(t *testing.T, dir, lines string) (*tls.Config, error) {
	t.Helper()
	cluster, err := read(save(t, dir, "client.properties", "bootstrap.servers=a:1\nsecurity.protocol=SSL\n"+
		"ssl.keystore.password="+password+"\nssl.key.password="+password+"\n"+lines))
	if err != nil {
		return nil, err
	}
	dialer, err := cluster.Dialer(slog.New(slog.DiscardHandler))
	harness.Check(t, err)
	return dialer.TLS.Config("a"), nil
}

func TestStoresOfKeytoolAndOpenSSL(t *testing.T) {
	ca := certtest.NewCA(t)
	client, second := ca.Issue(t, "client"), ca.Issue(t, "second")
	dir := filepath.Dir(client.CertFile)
	shell(t, dir, strings.NewReplacer("PW", password, "CA_FILE", ca.CertFile, "SECOND", second.BothFile).Replace(`
		openssl pkcs12 -export -in both.pem -certfile CA_FILE -name client -passout pass:PW -out key.p12
		openssl pkcs12 -export -legacy -in both.pem -passout pass:PW -out legacy.p12
		openssl pkcs12 -export -in SECOND -name second -passout pass:PW -out two.p12
		openssl ec -in key.pem -aes256 -passout pass:PW -out traditional.key
		openssl pkcs8 -topk8 -in key.pem -passout pass:PW -out pbes2.key
		openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES -in key.pem -passout pass:PW -out 3des.key
		openssl ec -in key.pem -outform DER -out key.der
		openssl x509 -in cert.pem -addtrust clientAuth -out trusted.pem
		copy() { keytool -importkeystore -srckeystore key.p12 -srcstorepass PW -deststorepass PW -destkeystore "$@"; }
		copy two.p12 & copy key.jceks -deststoretype JCEKS & wait
		locked() { keytool -importkeystore -srckeystore key.p12 -srcstorepass PW -srcalias client -deststoretype JKS -destkeystore "$@"; }
		locked latin.jks -deststorepass störe-pw -destkeypass këy-pw & locked euro.jks -deststorepass €uro-pw -destkeypass €uro-pw & wait
		cp key.p12 mixed.p12
		keytool -genkeypair -keyalg EC -alias other -dname CN=other -keystore mixed.p12 -storepass PW
		keytool -importcert -noprompt -alias ca -file CA_FILE -keystore mixed.p12 -storepass PW`))

	const pem = "ssl.certificate.location=cert.pem\nssl.key.location="
	for _, test := range []struct{ lines, cause, converted string }{
		{lines: "ssl.keystore.location=key.p12"},
		{lines: "ssl.keystore.location=legacy.p12"},
		{lines: pem + "traditional.key"},
		{lines: pem + "pbes2.key"},
		{lines: pem + "key.der"},
		{lines: "ssl.keystore.location=latin.jks\nssl.keystore.password=st\xf6re-pw\nssl.key.password=k\\u00eby-pw"},
		{pem + "3des.key", "3des.key: the key is encrypted by a scheme", pem + "converted.key"},
		{"ssl.keystore.location=two.p12", "two.p12: it holds several keys", "ssl.keystore.location=one.p12"},
		{"ssl.keystore.location=key.jceks\nssl.keystore.type=JCEKS", "key.jceks: it is a JCEKS store", "ssl.keystore.location=converted.jks"},
		{"ssl.keystore.location=mixed.p12", "mixed.p12: it holds several keys beside", "ssl.keystore.location=converted.jks"},
		{"ssl.key.location=key.pem\nssl.certificate.location=trusted.pem", "TRUSTED CERTIFICATE", "ssl.key.location=key.pem\nssl.certificate.location=converted.pem"},
		{"ssl.keystore.location=euro.jks\nssl.keystore.password=\\u20acuro-pw", "beyond Latin-1", "ssl.keystore.location=converted.p12"},
	} {
		config, err := secured(t, dir, test.lines)
		if test.cause != "" {
			if err == nil || !strings.Contains(err.Error(), test.cause) {
				t.Fatalf("%s: got %v, want %q", test.lines, err, test.cause)
			}
			advice := regexp.MustCompile("`([^`]+)`$").FindStringSubmatch(err.Error())[1]
			switch {
			case strings.HasPrefix(advice, "openssl pkcs8"): // which prompts only at a terminal
				advice += " -passin pass:" + password + " -passout pass:" + password
			case strings.Contains(advice, "euro.jks"):
				advice += " -srcstorepass €uro-pw"
			}
			shell(t, dir, "rm -f converted.*; "+strings.Replace(advice, "ALIAS", "client", 1))
			config, err = secured(t, dir, test.converted)
		}
		if err != nil || len(config.Certificates) == 0 || !config.Certificates[0].Leaf.Equal(client.Cert) {
			t.Errorf("%s: the client's certificate was not loaded: %v", test.lines, err)
		}
	}
}

func TestTrustStoreOfTheJDK(t *testing.T) {
	dir := t.TempDir()
	// Without a password, as the JDK has shipped it since release 18.
	const bare = " -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE"
	const convert = "keytool -importkeystore -srckeystore cacerts -srcstorepass changeit -deststorepass changeit -destkeystore "
	shell(t, dir, `cp "$(dirname "$(realpath "$(command -v keytool)")")/../lib/security/cacerts" .
		keytool -list -rfc -keystore cacerts -storepass changeit >listed.pem &
		`+convert+"locked.p12 & "+convert+"bare.p12"+bare+" & wait")
	listed, err := os.ReadFile(filepath.Join(dir, "listed.pem"))
	harness.Check(t, err)
	want := x509.NewCertPool()
	if !want.AppendCertsFromPEM(listed) || len(listed) < 64<<10 {
		t.Fatalf("keytool listed only %d bytes", len(listed))
	}
	for _, store := range []string{"cacerts", "locked.p12", "bare.p12"} {
		config, err := secured(t, dir, "ssl.truststore.password=changeit\nssl.truststore.location="+store)
		if err != nil || !config.RootCAs.Equal(want) {
			t.Errorf("%s: not the authorities that keytool lists: %v", store, err)
		}
	}
}
