package config

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// The values are those that Java 17 with Kafka 4.4, or kcat 1.7, reads.
func TestPasswordsAreReadAsTheirClientReadsThem(t *testing.T) {
	const start = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
	const java = start + "sasl.jaas.config=x.PlainLoginModule required username=ann "
	for text, want := range map[string]Secret{
		java + `password="pw" /* username="old" password="old-pw" */;`:       "pw",
		java + `password="pw"; // password="old"`:                            "pw",
		java + `password="a\\tb\\101\\\\/*";`:                                "a\tbA\\/*",
		java + "password=\"\xe4\";":                                          "ä",
		java + `password="ä";`:                                               "Ã¤",
		java + `password="\ud83d\ude00";`:                                    "😀",
		java + "\\\n  password=\"pw\";\nssl.ca.location=ca.pem":              "pw",
		start + `sasl.username=ann` + "\n" + `sasl.password=ä\u\:b\` + "\n#": `ä\u:b\`,
	} {
		cluster, err := fromClient(t, t.TempDir(), text)
		if err != nil || cluster.SASLUsername != "ann" || cluster.SASLPassword != want {
			t.Errorf("%q: read %q and %q, error %v", text, cluster.SASLUsername, string(cluster.SASLPassword), err)
		}
	}
}

func TestKeysAloneChooseTheEncoding(t *testing.T) {
	const start = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
	for written, inJava := range map[string]string{"\xe4": "ä", "\xc3\xa4": "Ã¤", "a\x00b\x00": "a\x00b\x00", "\xff\xfe": "ÿþ"} {
		for text, want := range map[string]string{
			`sasl.jaas.config=x.PlainLoginModule required username=ann password="` + written + `";`: inJava,
			"sasl.username=ann\nsasl.password=" + written:                                           written,
		} {
			if cluster, err := fromClient(t, t.TempDir(), start+text); err != nil || string(cluster.SASLPassword) != want {
				t.Errorf("%q: read %q, error %v", text, string(cluster.SASLPassword), err)
			}
		}
	}
}

func TestTokenFileIsFoundBesideTheYAMLFile(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "token", "from-file\n")
	config := must(Load(write(t, dir, "c.yaml", "kafka: {brokers: 'a:1', sasl-mechanism: OAUTHBEARER, sasl-token-url: 'file:token'}")))
	if token := must(config.Listeners[0].(*Kafka).issuer().Token(t.Context())); token.AccessToken != "from-file" {
		t.Errorf("the token is %q", token.AccessToken)
	}
}

func TestTokenSources(t *testing.T) {
	endpoint := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"access_token": "`+id+":"+secret+":"+r.FormValue("audience")+`"}`)
	}))
	defer endpoint.Close()
	dir := t.TempDir()
	write(t, dir, "idp.pem", string(pem.EncodeToMemory(&pem.Block{Type: pemCertificate, Bytes: endpoint.Certificate().Raw})))
	fill := strings.NewReplacer("URL", endpoint.URL, "TOKEN", write(t, dir, "token", "from-file\r\n"))

	const url, jaas = "sasl.oauthbearer.token.endpoint.url=", "\nsasl.jaas.config=x.OAuthBearerLoginModule required "
	for text, want := range map[string]string{
		url + "URL" + jaas + `clientId=id clientSecret=s ssl.truststore.location="idp.pem" ssl.truststore.type=PEM;`:                          "id:s:",
		url + "URL" + jaas + "clientId=id clientSecret=s;\nssl.truststore.location=idp.pem":                                                   "unknown authority",
		url + "URL\nsasl.oauthbearer.method=oidc\nsasl.oauthbearer.client.id=id\nsasl.oauthbearer.client.secret=s\nhttps.ca.location=idp.pem": "id:s:",
		"sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler" + jaas +
			`oauth.client.id=id oauth.client.secret=s oauth.audience=kafka oauth.token.endpoint.uri="URL" oauth.ssl.truststore.location="idp.pem";`: "id:s:kafka",
		url + "file://TOKEN" + jaas + ";":             "from-file",
		url + "file:token":                            "from-file",
		url + "file:TOKEN":                            "from-file",
		jaas + `oauth.access.token.location="token";`: "from-file",
	} {
		cluster, err := fromClient(t, dir, "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"+fill.Replace(text))
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		token, err := cluster.issuer().Token(t.Context())
		if err != nil && !strings.Contains(err.Error(), want) || err == nil && token.AccessToken != want {
			t.Errorf("%q: got %+v and %v, want %q", text, token, err, want)
		}
	}
}

func FuzzJAAS(f *testing.F) {
	f.Add(`x required a="\101" /* b */ c='d';`, "pw")
	f.Fuzz(func(t *testing.T, text, password string) {
		_, _, _ = parseJAAS(text)
		password = strings.ToValidUTF8(password, "")
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(password)
		if _, got, err := parseJAAS(`x required password="` + quoted + `";`); err != nil || got["password"] != password {
			t.Errorf("%q came back as %q, error %v", password, got, err)
		}
	})
}
