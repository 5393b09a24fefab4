package config

import (
	"bytes"
	"crypto/tls"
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
			sasl + `sasl.mechanism=SCRAM-SHA-256` + "\n" + `sasl.jaas.config=x.ScramLoginModule required username=id password="hmac" tokenauth="true";`,
			SASL{SASLMechanism: "SCRAM-SHA-256", SASLUsername: "id", SASLPassword: "hmac", delegationToken: true},
		},
		"Java OAuth": {sasl + endpoint + `sasl.jaas.config=x.OAuthBearerLoginModule required clientId="id" clientSecret="secret" scope="a b" extension_logicalCluster="c1";`, oauth},
		"kcat OAuth": {sasl + endpoint + "sasl.oauthbearer.client.id=id\nsasl.oauthbearer.client.secret=secret\n" +
			"sasl.oauthbearer.scope=a b\nsasl.oauthbearer.extensions=logicalCluster=c1", oauth},
		"MSK": {
			sasl + "sasl.mechanism=AWS_MSK_IAM\n" + `sasl.jaas.config=x.IAMLoginModule required awsProfileName="prod";`,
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

func TestBrokerWithoutAPortHasTheUsualOne(t *testing.T) {
	got := must(fromClient(t, t.TempDir(), "bootstrap.servers=a, ssl://b,c:1,[::1],[::1]:2")).Brokers
	if want := (Addresses{"a:9092", "b:9092", "c:1", "[::1]:9092", "[::1]:2"}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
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
	store.DeleteEntry("client")
	jks.Reset()
	if err := store.Store(&jks, []byte("store-pw")); err != nil {
		t.Fatal(err)
	}
	write(t, dir, "trust.jks", jks.String())
	write(t, dir, "traditional.pem", "-----BEGIN EC PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,"+strings.Repeat("00", 16)+
		"\n\nAAAAAAAAAAAAAAAAAAAAAA==\n-----END EC PRIVATE KEY-----\n")
	return dir
}

func TestClientKeyStores(t *testing.T) {
	ca := certtest.NewCA(t)
	client := ca.Issue(t, "client")
	dir := writeStores(t, ca, client)
	inline := func(path string) string {
		return strings.ReplaceAll(strings.TrimSpace(string(must(os.ReadFile(path)))), "\n", " \\\n  ")
	}
	authorities := t.TempDir()
	write(t, authorities, "1a2b3c4d.0", string(must(os.ReadFile(ca.CertFile))))
	const passwords = "ssl.keystore.password=store-pw\nssl.key.password=key-pw\n"
	for name, text := range map[string]string{
		"JKS":                     "ssl.truststore.location=trust.jks\nssl.truststore.password=store-pw\nssl.keystore.location=both.jks",
		"JKS without a password":  "ssl.truststore.location=trust.jks\nssl.keystore.location=both.jks",
		"PKCS12":                  "ssl.truststore.location=trust.p12\nssl.truststore.password=store-pw\nssl.keystore.location=key.p12",
		"PKCS12, authority first": "ssl.truststore.location=ca.pem\nssl.keystore.location=ca-first.p12",
		"PEM":                     "ssl.truststore.location=ca.pem\nssl.keystore.location=both.pem",
		"kcat":                    "ssl.ca.location=ca.pem\nssl.certificate.location=cert.pem\nssl.key.location=locked.pem",
		"directory":               "ssl.ca.location=" + authorities + "\nssl.keystore.location=key.p12",
		"inline": "ssl.truststore.certificates=" + inline(ca.CertFile) + "\nssl.keystore.certificate.chain=" + inline(client.CertFile) +
			"\nssl.keystore.key=" + inline(client.KeyFile),
	} {
		t.Run(name, func(t *testing.T) {
			cluster := must(fromClient(t, dir, "security.protocol=SSL\n"+passwords+text))
			keys := must(cluster.keyFiles().load())
			if !keys.Authorities.Equal(ca.Pool()) || !keys.Certificate.Leaf.Equal(client.Cert) || !client.Key.Equal(keys.Certificate.PrivateKey) {
				t.Errorf("loaded %+v", keys)
			}
			if cluster.identity() != "client-config" || cluster.fromClient.anyHostName || cluster.BrokerTLSInsecure {
				t.Errorf("read as %+v", cluster.Dialing)
			}
		})
	}
}

func TestClientVerification(t *testing.T) {
	for text, want := range map[string][2]bool{
		"ssl.endpoint.identification.algorithm=":                             {true, false},
		"ssl.endpoint.identification.algorithm=none":                         {true, false},
		"ssl.endpoint.identification.algorithm=HTTPS":                        {false, false},
		"enable.ssl.certificate.verification=false":                          {false, true},
		"enable.ssl.certificate.verification=0":                              {false, true},
		"enable.ssl.certificate.verification=false\nssl.truststore.type=JKS": {false, false},
	} {
		tls := must(must(fromClient(t, t.TempDir(), "security.protocol=SSL\n"+text)).Dialer(nil)).TLS
		if got := [2]bool{tls.AnyHostName, tls.Insecure}; got != want {
			t.Errorf("%s: any host name and insecure are %v", text, got)
		}
	}
}

func TestKeysWithoutEffectAreAccepted(t *testing.T) {
	cluster := must(fromClient(t, t.TempDir(), `security.protocol=SASL_SSL
		sasl.mechanism=PLAIN
		sasl.jaas.config=x.PlainLoginModule required serviceName="kafka" username="ann" password="pw";
		sasl.kerberos.service.name=kafka
		sasl.login.refresh.buffer.seconds=300
		ssl.protocol=TLSv1.3
		ssl.enabled.protocols=TLSv1.3
		ssl.truststore.type=JKS
		ssl.cipher.suites=
		ssl.client.auth=required
		schema.registry.ssl.truststore.location=none.jks`))
	if got := must(cluster.Dialer(nil)).TLS.Config("a").MinVersion; got != tls.VersionTLS13 {
		t.Errorf("the least version is %x", got)
	}
}

func TestStoreWithKeysFromTwoIssuersShowsTheOneAskedFor(t *testing.T) {
	ca := certtest.NewCA(t)
	issuers := map[string]*certtest.Certificate{"a": ca.Issue(t, "issuer a"), "b": ca.Issue(t, "issuer b")}
	store := keystore.New()
	for alias, issuer := range issuers {
		client := issuer.Issue(t, alias)
		if err := store.SetPrivateKeyEntry(alias, keystore.PrivateKeyEntry{
			PrivateKey:       must(x509.MarshalPKCS8PrivateKey(client.Key)),
			CertificateChain: []keystore.Certificate{{Type: "X509", Content: client.Cert.Raw}, {Type: "X509", Content: issuer.Cert.Raw}},
		}, []byte("store-pw")); err != nil {
			t.Fatal(err)
		}
	}
	var jks bytes.Buffer
	if err := store.Store(&jks, []byte("store-pw")); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	write(t, dir, "two.jks", jks.String())
	cluster := must(fromClient(t, dir, "security.protocol=SSL\nssl.keystore.location=two.jks\nssl.keystore.password=store-pw"))
	offered := must(cluster.Dialer(nil)).TLS.Config("a").Certificates
	for alias, issuer := range issuers {
		request := tls.CertificateRequestInfo{
			AcceptableCAs: [][]byte{issuer.Cert.RawSubject}, Version: tls.VersionTLS13, SignatureSchemes: []tls.SignatureScheme{tls.ECDSAWithP256AndSHA256},
		}
		i := slices.IndexFunc(offered, func(c tls.Certificate) bool { return request.SupportsCertificate(&c) == nil })
		if i < 0 || offered[i].Leaf.Subject.CommonName != alias || len(offered[i].Certificate) != 2 {
			t.Errorf("a broker that trusts issuer %s is shown number %d", alias, i)
		}
	}
}

func TestClientProblems(t *testing.T) {
	ca := certtest.NewCA(t)
	dir := writeStores(t, ca, ca.Issue(t, "client"))
	const ssl, sasl = "security.protocol=SSL\n", "security.protocol=SASL_SSL\n"
	const plain, oauth = sasl + "sasl.mechanism=PLAIN\n", sasl + "sasl.mechanism=OAUTHBEARER\n"
	for text, want := range map[string]string{
		"security.protocol=TLS":        "use PLAINTEXT, SSL",
		"sasl.username=ann":            "no security.protocol",
		"config.providers=file":        "not supported",
		"bootstrap.servers=a:b":        "bootstrap.servers: ",
		sasl:                           "no sasl.mechanism",
		sasl + "sasl.mechanism=GSSAPI": "cannot log in by GSSAPI",
		sasl + "sasl.mechanism=PLAIN":  "lacks the credentials",

		sasl + "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=x.IAMLoginModule required awsRoleArn=r;": "awsRoleArn",
		ssl + "ssl.truststore.location=none.jks":                                                      "none.jks",
		ssl + "ssl.truststore.location=both.jks\nssl.truststore.password=hunter2":                     "store's password",
		ssl + "ssl.keystore.location=key.p12\nssl.keystore.password=hunter2":                          "store's password",
		ssl + "ssl.keystore.location=both.jks\nssl.keystore.password=store-pw":                        "ssl.key.password",
		ssl + "ssl.certificate.location=cert.pem\nssl.key.location=locked.pem":                        "ssl.key.password is missing",

		ssl + "ssl.certificate.location=cert.pem\nssl.key.location=traditional.pem\nssl.key.password=hunter2": "traditional.pem: the key is encrypted, and ssl.key.password does not open it",
		ssl + "ssl.certificate.location=cert.pem\nssl.key.location=ca.pem":                                    "ca.pem: it holds no private key",
		ssl + "ssl.certificate.location=ca.pem\nssl.key.location=key.pem":                                     "does not match",
		ssl + "ssl.keystore.location=trust.p12\nssl.keystore.password=store-pw":                               "holds no private key",

		ssl + "ssl.crl.location=crl.pem\nssl.cipher.suites=x":                                                       "cannot honour ssl.cipher.suites, ssl.crl.location;",
		ssl + "ssl.trustore.location=trust.jks":                                                                     "cannot honour ssl.trustore.location;",
		ssl + "ssl.keystore.type=PKCS11":                                                                            "cannot honour ssl.keystore.type;",
		ssl + "ssl.enabled.protocols=TLSv1.1":                                                                       "ssl.enabled.protocols",
		plain + "sasl.client.callback.handler.class=com.example.Vault":                                              "cannot honour sasl.client.callback.handler.class;",
		plain + "sasl.jaas.config=x.VaultLoginModule required username=ann password=hunter2;":                       `cannot honour the login module "x.VaultLoginModule"`,
		oauth + "sasl.oauthbearer.assertion.file=a.jwt":                                                             "cannot honour sasl.oauthbearer.assertion.file;",
		oauth + "sasl.jaas.config=x.OAuthBearerLoginModule required oauth.refresh.token=hunter2;":                   "cannot honour oauth.refresh.token;",
		oauth + "sasl.jaas.config=x.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=ann;":             "cannot honour unsecuredLoginStringClaim_sub;",
		sasl + "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=x.IAMLoginModule required awsRoleAccessKeyId=hunter2;": "cannot honour awsRoleAccessKeyId;",

		plain + "sasl.jaas.config=x.PlainLoginModule required username=ann password=hunter2":                     "semicolon",
		plain + `sasl.jaas.config=x.PlainLoginModule required username=ann password="a"hunter2";`:                "option 3",
		plain + "sasl.jaas.config=x.PlainLoginModule required username=ann password=hunter2;\nsasl.username=bob": "different users",
		`ssl.truststore.location=C:\users\hunter2`:                                                               "line 2",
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
		c, err := parseClientConfig([]byte(text), "")
		if err != nil || c.applyTo(&cluster) != nil {
			return
		}
		if strings.HasSuffix(c.get("security.protocol"), "SSL") && !cluster.BrokerTLS {
			t.Error("TLS was asked for and is off")
		}
	})
}
