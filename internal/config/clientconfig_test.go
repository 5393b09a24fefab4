package config

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"culvert/internal/certtest"
)

func fromClient(t *testing.T, dir, text string) (*KafkaCluster, error) {
	cluster := new(KafkaCluster)
	cluster.ClientConfig = Path(write(t, dir, "client.properties", "bootstrap.servers=a:1\n"+text))
	return cluster, cluster.Check()
}

func TestClientLogins(t *testing.T) {
	const sasl = "security.protocol=SASL_SSL\n"
	ann := SASL{SASLMechanism: "PLAIN", SASLUsername: "ann", SASLPassword: `p"w\;#=`}
	oauth := SASL{
		SASLMechanism: "OAUTHBEARER", SASLUsername: "id", SASLPassword: "secret", SASLTokenURL: "https://login.test/token",
		SASLScope: "a b", SASLExtensions: map[string]string{"logicalCluster": "c1"},
	}
	const endpoint = "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=https://login.test/token\n"
	t.Setenv("AWS_REGION", "eu-west-1")
	for name, test := range map[string]struct {
		text string
		want SASL
	}{
		"Java": {sasl + "sasl.mechanism = PLAIN \nsasl.jaas.config=x.PlainLoginModule required \\\n  username='ann' \\\n  password=\"p\\\\\"w\\\\\\\\;#=\";", ann},
		"kcat": {"# comment\nsecurity.protocol=sasl_ssl\nsasl.mechanisms=plain\nsasl.username=ann\nsasl.password=p\"w\\;#=\n", ann},
		"delegation token": {
			sasl + `sasl.mechanism=SCRAM-SHA-256` + "\n" + `sasl.jaas.config=x required username=id password="hmac" tokenauth="true";`,
			SASL{SASLMechanism: "SCRAM-SHA-256", SASLUsername: "id", SASLPassword: "hmac", delegationToken: true},
		},
		"Java OAuth": {sasl + endpoint + `sasl.jaas.config=x required clientId="id" clientSecret="secret" scope="a b" extension_logicalCluster="c1";`, oauth},
		"kcat OAuth": {sasl + endpoint + "sasl.oauthbearer.client.id=id\nsasl.oauthbearer.client.secret=secret\n" +
			"sasl.oauthbearer.scope=a b\nsasl.oauthbearer.extensions=logicalCluster=c1", oauth},
		"MSK": {
			sasl + "sasl.mechanism=AWS_MSK_IAM\n" + `sasl.jaas.config=x required awsProfileName="prod";`,
			SASL{SASLMechanism: "AWS_MSK_IAM", SASLAWSRegion: "eu-west-1", awsProfile: "prod"},
		},
	} {
		for _, text := range []string{test.text, strings.ReplaceAll(test.text, "\n", "\r\n")} {
			cluster, err := fromClient(t, t.TempDir(), text)
			if err != nil || !reflect.DeepEqual(cluster.SASL, test.want) || !cluster.BrokerTLS || !slices.Equal(cluster.Brokers, Addresses{"a:1"}) {
				t.Errorf("%s: error %v, read as %#v", name, err, cluster)
			}
		}
	}
}

func TestSettingsWinOverTheClient(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "kcat.conf", "\ufeffbootstrap.servers=a:1\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=ann\nsasl.password=old")
	const file = "kafka:\n  client-config: kcat.conf\n  brokers: b:2\n  sasl-password: new\n"
	kafka := must(Load(write(t, dir, "c.yaml", file))).Listeners[0].(*Kafka)
	if !slices.Equal(kafka.Brokers, Addresses{"b:2"}) || kafka.SASLUsername != "ann" || kafka.SASLPassword != "new" || kafka.BrokerTLS {
		t.Errorf("read as %#v", kafka.KafkaCluster)
	}
	if _, err := Load(write(t, dir, "c.yaml", file+"  listen: :9092")); err == nil || !strings.Contains(err.Error(), "allow-shared-identity") {
		t.Errorf("off loopback with the file's login: %v", err)
	}
	must(Load(write(t, dir, "c.yaml", file+"  listen: :9092\n  allow-shared-identity: true")))
}

// writeStores saves one authority and one client key in every format.
func writeStores(t *testing.T, ca, client *certtest.Certificate) (dir string) {
	dir = filepath.Dir(client.CertFile)
	write(t, dir, "ca.pem", string(must(os.ReadFile(ca.CertFile))))
	write(t, dir, "trust.p12", string(must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{ca.Cert}, "store-pw"))))
	write(t, dir, "key.p12", string(must(pkcs12.Modern.Encode(client.Key, client.Cert, nil, "store-pw"))))
	write(t, dir, "ca-first.p12", string(must(pkcs12.Modern.Encode(client.Key, ca.Cert, []*x509.Certificate{client.Cert}, "store-pw"))))
	locked := must(pkcs8.MarshalPrivateKey(client.Key, []byte("key-pw"), nil))
	write(t, dir, "locked.pem", string(pem.EncodeToMemory(&pem.Block{Type: pemLockedKey, Bytes: locked})))

	var jks bytes.Buffer
	store := keystore.New()
	if err := errors.Join(
		store.SetTrustedCertificateEntry("ca", keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X509", Content: ca.Cert.Raw}}),
		store.SetPrivateKeyEntry("client", keystore.PrivateKeyEntry{
			PrivateKey:       must(x509.MarshalPKCS8PrivateKey(client.Key)),
			CertificateChain: []keystore.Certificate{{Type: "X509", Content: client.Cert.Raw}},
		}, []byte("key-pw")),
		store.Store(&jks, []byte("store-pw")),
	); err != nil {
		t.Fatal(err)
	}
	write(t, dir, "both.jks", jks.String())
	return dir
}

func TestClientKeyStores(t *testing.T) {
	ca := certtest.NewCA(t)
	client := ca.Issue(t, "client")
	dir := writeStores(t, ca, client)
	inline := func(path string) string {
		return strings.ReplaceAll(strings.TrimSpace(string(must(os.ReadFile(path)))), "\n", " \\\n  ")
	}
	const passwords = "ssl.keystore.password=store-pw\nssl.key.password=key-pw\n"
	for name, text := range map[string]string{
		"JKS":                     "ssl.truststore.location=both.jks\nssl.truststore.password=store-pw\nssl.keystore.location=both.jks",
		"JKS without a password":  "ssl.truststore.location=both.jks\nssl.keystore.location=both.jks",
		"PKCS12":                  "ssl.truststore.location=trust.p12\nssl.truststore.password=store-pw\nssl.keystore.location=key.p12",
		"PKCS12, authority first": "ssl.truststore.location=ca.pem\nssl.keystore.location=ca-first.p12",
		"PEM":                     "ssl.truststore.location=ca.pem\nssl.keystore.location=both.pem",
		"kcat":                    "ssl.ca.location=ca.pem\nssl.certificate.location=cert.pem\nssl.key.location=locked.pem",
		"inline": "ssl.truststore.certificates=" + inline(ca.CertFile) + "\nssl.keystore.certificate.chain=" + inline(client.CertFile) +
			"\nssl.keystore.key=" + inline(client.KeyFile),
	} {
		t.Run(name, func(t *testing.T) {
			cluster := must(fromClient(t, dir, "security.protocol=SSL\n"+passwords+text))
			keys := must(cluster.keyFiles().load())
			if !keys.Authorities.Equal(ca.Pool()) || !keys.Certificate.Leaf.Equal(client.Cert) || !client.Key.Equal(keys.Certificate.PrivateKey) {
				t.Errorf("loaded %+v", keys)
			}
			if cluster.identity() != "client-config" || cluster.anyHostName || cluster.BrokerTLSInsecure {
				t.Errorf("read as %+v", cluster.Dialing)
			}
		})
	}
}

func TestClientVerification(t *testing.T) {
	for text, want := range map[string][2]bool{
		"ssl.endpoint.identification.algorithm=":      {true, false},
		"ssl.endpoint.identification.algorithm=none":  {true, false},
		"ssl.endpoint.identification.algorithm=HTTPS": {false, false},
		"enable.ssl.certificate.verification=false":   {false, true},
	} {
		tls := must(must(fromClient(t, t.TempDir(), "security.protocol=SSL\n"+text)).Dialer(nil)).TLS
		if got := [2]bool{tls.AnyHostName, tls.Insecure}; got != want {
			t.Errorf("%s: any host name and insecure are %v", text, got)
		}
	}
}

func TestClientProblems(t *testing.T) {
	ca := certtest.NewCA(t)
	dir := writeStores(t, ca, ca.Issue(t, "client"))
	const ssl, sasl = "security.protocol=SSL\n", "security.protocol=SASL_SSL\n"
	for text, want := range map[string]string{
		"security.protocol=TLS":        "use PLAINTEXT, SSL",
		"sasl.username=ann":            "no security.protocol",
		"config.providers=file":        "not supported",
		"bootstrap.servers=a":          "add the port",
		sasl:                           "no sasl.mechanism",
		sasl + "sasl.mechanism=GSSAPI": "cannot log in by GSSAPI",
		sasl + "sasl.mechanism=PLAIN":  "lacks the credentials",

		sasl + "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=x required awsRoleArn=r;": "awsRoleArn",
		ssl + "ssl.truststore.location=none.jks":                                       "none.jks",
		ssl + "ssl.truststore.location=both.jks\nssl.truststore.password=hunter2":      "store's password",
		ssl + "ssl.keystore.location=key.p12\nssl.keystore.password=hunter2":           "store's password",
		ssl + "ssl.keystore.location=both.jks\nssl.keystore.password=store-pw":         "ssl.key.password",
		ssl + "ssl.certificate.location=cert.pem\nssl.key.location=locked.pem":         "the key is encrypted",
	} {
		_, err := fromClient(t, dir, text)
		if err == nil || !strings.HasPrefix(err.Error(), "--client-config: ") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q\n got %v\nwant %s", text, err, want)
		}
	}
}

func FuzzClientConfig(f *testing.F) {
	f.Add("bootstrap.servers=SSL://a:1, b:2\nsecurity.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=x username='a' password=\"b\";")
	f.Fuzz(func(t *testing.T, text string) {
		var cluster KafkaCluster
		c, err := parseClientConfig(text, "")
		if err != nil || c.applyTo(&cluster) != nil {
			return
		}
		if strings.HasSuffix(c.get("security.protocol"), "SSL") && !cluster.BrokerTLS {
			t.Error("TLS was asked for and is off")
		}
	})
}
