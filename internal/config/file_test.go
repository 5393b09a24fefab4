package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"culvert/internal/certtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, text string) (*Config, error) {
	t.Helper()
	return Load(write(t, t.TempDir(), "c.yaml", text))
}

const clean = `drain-timeout: 5s
kafka:
  - brokers: [a:9092, b:9092]
    read-only: true
    dial-map: [a=c, b:9092=d:1]
`

func TestFormsOfOneFile(t *testing.T) {
	want := must(load(t, clean))
	kafka := want.Listeners[0].(*Kafka)
	if got := fmt.Sprint(want.Process.DrainTimeout, want.Process.Memory, kafka.Brokers, kafka.ReadOnly, kafka.DialMap, kafka.Listen, " ", kafka.Name); got !=
		"5s 256 MiB [a:9092 b:9092] true [{a c} {b:9092 d:1}]127.0.0.1:9092 kafka-9092" {
		t.Fatalf("read as %s", got)
	}

	t.Setenv("SECOND", "b")
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	with := func(old, replacement string) string { return strings.Replace(clean, old, replacement, 1) }
	for name, text := range map[string]string{
		"CRLF":             windows,
		"byte-order mark":  "\ufeff" + windows,
		"UTF-16":           must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)),
		"commas":           with("[a:9092, b:9092]", "a:9092,b:9092"),
		"loose commas":     with("[a:9092, b:9092]", `" a:9092 , b:9092, "`),
		"block list":       with("[a:9092, b:9092]", "\n      - a:9092\n      - b:9092"),
		"variable":         with("b:9092]", `"${SECOND}:9092"]`),
		"mapping":          with("[a=c, b:9092=d:1]", "\n      a: c\n      b:9092: d:1"),
		"one listener":     with("  - ", "    "),
		"yes":              with("true", "Yes"),
		"spaced unit":      with("5s", "5 s"),
		"document markers": "---\n" + clean + "---\n",
		"merge":            with("read-only: true", "<<: {read-only: true, brokers: x:1}"),
	} {
		if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: read differently, error %v", name, err)
		}
	}
}

func TestProblemsNameTheLineAndAFix(t *testing.T) {
	const listener = "kafka:\n  - brokers: a:9092\n"
	ca := certtest.NewCA(t)
	one, two := ca.Issue(t, "one"), ca.Issue(t, "two")
	for text, want := range map[string]string{
		"":                                   `1: there is no listener`,
		"admin: 127.0.0.1:1":                 `1: there is no listener`,
		"kafka:\n":                           `1: expected settings here`,
		"kafka:\n  - a:9092":                 `2: expected settings here`,
		"kafka:\n\t- brokers: a:1":           `2: not valid YAML.*not tabs`,
		"kafak:\n  - brokers: a:1":           `1: unknown key "kafak"; did you mean "kafka"`,
		"brokers: a:1":                       `1: unknown key "brokers"; it belongs in a listener under kafka`,
		"kafka:\n  - bootstrap.servers: a:1": `2: .*did you mean "brokers"`,
		"kafka:\n  - name: x":                `2: brokers: it is required`,
		"kafka:\n  - brokers:\n    - a:1\n    - b":                  `4: brokers: "b" is not host:port; add the port`,
		"kafka:\n  - brokers: SSL://a:1":                            `2: .*has a scheme; write a:1`,
		"kafka:\n  - brokers: a:1 b:1":                              `2: .*put commas between`,
		"kafka:\n  - brokers: a:99999":                              `2: .*up to 65535`,
		"kafka:\n  - brokers:\n    - a: 1":                          `3: .*no space after a colon`,
		listener + "    read_only: true":                            `3: .*did you mean "read-only"`,
		listener + "    zzz: true":                                  `3: .*the keys here are .*advertise`,
		listener + "    admin: a:1":                                 `3: .*belongs at the top level`,
		listener + "    read-only: maybe":                           `3: read-only: .*true`,
		listener + "    listen: 9092":                               `3: .*as in 127.0.0.1:9092`,
		listener + "    listen: [a:1]":                              `3: listen: takes one value`,
		listener + "    advertise: 0.0.0.0:1":                       `3: .*not an address that can be dialled`,
		listener + "    tls-client-ca:":                             `3: .*has no value`,
		listener + "    max-connections: -1":                        `3: .*not a whole number`,
		listener + "    broker-timeout: 5":                          `3: .*a number and a unit`,
		listener + "    max-frame: 1,5MiB":                          `3: .*not a size`,
		listener + "    proxy-protocol-from: lb":                    `3: .*like 10.0.0.0/8`,
		listener + "    dial-map: a":                                `3: .*not FROM=TO`,
		listener + "    dial-proxy: u:hunter2@h":                    `3: dial-proxy: it needs a scheme[^@]*$`,
		listener + "    rack: ${NOT_SET_ANYWHERE}":                  `3: .*NOT_SET_ANYWHERE is not set`,
		listener + "    brokers: b:1":                               `3: "brokers" is already set on line 2`,
		listener + "  - brokers: b:1":                               `3: listen: .* taken by the listener on line 2`,
		listener + "    virtual-brokers: 0":                         `3: .*give 1 to 256`,
		listener + "    max-frame: 4GiB":                            `3: .*less than 2GiB`,
		listener + "    instances: a:1":                             `3: .*not ID=HOST:PORT`,
		listener + "    instances: 1=a:1":                           `3: .*add instance-id`,
		listener + "    instance-id: 0":                             `3: .*not an id in instances`,
		listener + "    instance-id: 1\n    instances: 1=a:1,1=b:1": `4: instances: `,
		listener + "    sasl-password: !pass word":                  `3: .*single quotes`,
		"listeners:\n  - brokers: a:1":                              `1: unknown key "listeners"; the keys here are .*kafka, pulsar`,
		listener + "    name:\u00a0x\n    rack: y":                  `3: .*no-break space`,
		listener + "admin: :9092":                                   `2: listen: .*also the admin address`,
		listener + "log-level: loud":                                `3: .*one of debug, info`,
		listener + "memory: 256":                                    `3: memory: 256 B is too little`,
		listener + "---\n" + listener:                               `3: a second YAML document`,
		listener + "    tls-cert: missing.pem":                      `3: tls-cert: open .*missing.pem`,
		listener + "    tls-key: " + one.KeyFile:                    `3: .*add tls-cert`,
		listener + "    broker-tls-ca: " + one.KeyFile:              `3: .*holds no certificate`,

		listener + "    tls-cert: " + one.CertFile + "\n    tls-key: " + two.KeyFile:     `3: .*does not match`,
		listener + "    broker-tls-cert: " + one.BothFile + "\n    listen: 0.0.0.0:9092": `4: .*allow-shared-identity`,
	} {
		_, err := load(t, text)
		if err == nil || !regexp.MustCompile(`c\.yaml:`+want).MatchString(err.Error()) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q\n got %v\nwant one line like %s", text, err, want)
		}
	}
}

func TestSecretsAndPathsAreRelativeToTheFile(t *testing.T) {
	const url = "socks5://ann:hunter2@127.0.0.1:1080"
	ca := certtest.NewCA(t)
	dir := filepath.Dir(ca.CertFile)
	write(t, dir, "proxy.txt", "\ufeff"+url+"\r\n")
	config := must(Load(write(t, dir, "c.yaml", "kafka: {brokers: a:1, dial-proxy: file:proxy.txt, broker-tls-ca: cert.pem, rack: '$${x}'}")))
	kafka := config.Listeners[0].(*Kafka)
	if kafka.DialProxy != url || kafka.BrokerTLSCA != Path(ca.CertFile) || !kafka.BrokerTLS || kafka.Rack != "${x}" {
		t.Errorf("read as %q, %+v", string(kafka.DialProxy), kafka)
	}
	if printed := fmt.Sprintf("%v %+v", kafka, kafka); strings.Contains(printed, "hunter2") {
		t.Errorf("the secret shows in %s", printed)
	}
}

func TestInstanceTakesItsEntry(t *testing.T) {
	kafka := must(load(t, clean+"    instance-id: 2\n    instances: {1: a:9092/east, 2: b:9092/west}")).Listeners[0].(*Kafka)
	options := must(kafka.ViewOptions(nil))
	if kafka.Advertise != "b:9092" || kafka.Rack != "west" || options.InstanceID != 2 || len(options.Instances) != 2 {
		t.Errorf("read as %+v in rack %s", options, kafka.Rack)
	}
}

func TestListenerVariablesAreNotSilentlyIgnored(t *testing.T) {
	t.Setenv("CULVERT_READ_ONLY", "true")
	t.Setenv("CULVERT_RACK", "east")
	t.Setenv("CULVERT_LOG_LEVEL", "debug")
	config := must(load(t, "kafka:\n  brokers: a:1\n  rack: ${CULVERT_RACK}"))
	if got := fmt.Sprint(config.Ignored); got != "[CULVERT_READ_ONLY]" {
		t.Errorf("ignored %s", got)
	}
}

func TestSameService(t *testing.T) {
	endpoint := func(extra string) Endpoint { return must(load(t, clean+extra)).Listeners[0] }
	limited := endpoint("    max-connections: 7")
	if !SameService(endpoint(""), limited) || limited.Common().MaxConnections != 7 {
		t.Error("a limit is not a new service, and must survive the comparison")
	}
	if SameService(endpoint(""), endpoint("    broker-timeout: "+time.Minute.String())) {
		t.Error("a timeout is a new service")
	}
}

func FuzzFile(f *testing.F) {
	f.Add(clean)
	f.Add("kafka:\n  - &a {brokers: a:1}\n  - {<<: *a, listen: ':1'}\n")
	f.Add("kafka: &a [*a]")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.ContainsAny(text, `/\$~`) {
			t.Skip("it could name a file outside the test")
		}
		config, err := parse(filepath.Join(t.TempDir(), "c.yaml"), text, nil)
		if (err == nil) != (config != nil && len(config.Listeners) > 0) {
			t.Errorf("got %v and error %v", config, err)
		}
	})
}
