// Package clientconfig gives the same files to --client-config and to the real
// programs that they are written for: Kafka's Java client, kcat, keytool and
// OpenSSL. It needs no broker.
package clientconfig

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"culvert/internal/config"
	"culvert/test/harness"
)

var seed = flag.Uint64("seed", 1, "seed of the generated files")

func save(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	harness.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func read(path string) (*config.KafkaCluster, error) {
	cluster := new(config.KafkaCluster)
	cluster.ClientConfig = config.Path(path)
	return cluster, cluster.Check()
}

type generator struct{ *rand.Rand }

func (g generator) one(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) some(choices ...string) string {
	var text strings.Builder
	for range 1 + g.IntN(4) {
		text.WriteString(g.one(choices...))
	}
	return text.String()
}

// javaFile also reports whether a value lacks quotes, where Culvert is the more lenient.
func (g generator) javaFile() (text string, bare bool) {
	eol := g.one("\n", "\n", "\r\n", "\r")
	continued := `\` + eol + g.one("", "  ", "\t")
	value := func() string {
		quote := g.one(`"`, `"`, `"`, `'`, "")
		bare = bare || quote == ""
		return quote + g.some("a", "pw7", "x.y", "9", "\xe4", "ä", "\xa0", "€", `\u00e4`, `\ud83d\ude00`, `\\\\`, `\\"`, `\\n`, `\\t`, `\\101`, `\\7`,
			`\\477`, `\\q`, `\:`, `\=`, `\t`, `\\u0041`, "#", "!", "=", ";", " ", "/", "//", "/*", "'", "${x}", continued, `\u00`+continued+"e9") + quote
	}
	gap := func() string {
		return g.one(" ", " ", " ", "\t", " "+continued, ` /* username="old" password="old-pw" */ `, ` // password="old"\n`, `\n`)
	}
	option := func(key string) string { return gap() + key + g.one("=", " = ") + value() }
	equals := func() string { return g.one("=", "=", " = ", ":", " ", "\t:\f") }
	text = strings.Join([]string{
		g.one("", "# a comment \\", "! another", "ssl.ca.location=ca.pem", "client.id=x\\\\", "sasl.jaas.config=earlier"),
		"bootstrap.servers" + equals() + g.one("a:1", "a:1,"+continued+"b:2"),
		g.one("security.protocol", "  security.protocol", "security."+continued+"protocol", `securit\u0079.protocol`) + equals() + "SASL_PLAINTEXT" + g.one("", " "),
		"sasl.mechanism" + equals() + "PLAIN",
		"sasl.jaas.config" + equals() + "org.apache.kafka.common.security.plain.PlainLoginModule" + gap() + g.one("required", "REQUIRED") +
			option("username") + option("password") + g.one("", "", "", option("password")) + g.one(";", ";", " ; ", "; // done", `;\`, ";", ";", ""),
	}, eol) + g.one("", eol)
	return text, bare
}

func TestLoginsAreThoseOfJava(t *testing.T) {
	g, dir := generator{rand.New(rand.NewPCG(*seed, 0))}, t.TempDir()
	var texts, paths []string
	var lenient []bool
	for i := range 2000 {
		text, bare := g.javaFile()
		texts, lenient = append(texts, text), append(lenient, bare)
		paths = append(paths, save(t, dir, fmt.Sprint(i), texts[i]))
	}
	classes := harness.CompileJava(t, harness.KafkaJars(t, harness.Kafka4), "java")
	java := strings.Split(harness.Run(t, harness.Java(classes, append([]string{"Logins"}, paths...)...)), "\n")
	loaded := 0
	for i, path := range paths {
		got := "refused"
		cluster, err := read(path)
		if err == nil {
			got = fmt.Sprintf("%x %x", cluster.SASLUsername, string(cluster.SASLPassword))
			loaded++
		}
		if got != java[i] && (java[i] != "refused" || !lenient[i]) {
			t.Errorf("%q\n   Java: %s\nCulvert: %s (%v)", texts[i], java[i], got, err)
		}
	}
	if t.Logf("%d of %d files load", loaded, len(paths)); loaded < len(paths)/4 || loaded == len(paths) {
		t.Error("the files must include many that load, and some that do not")
	}
}

func (g generator) kcatFile() string {
	value := func() string {
		return g.one("", " ") + "v" + g.some("a", "ä", "\xe4", `\`, `\\`, `\:`, `\=`, `\\:`, `\n`, `\u00e4`, `\u`, `"`, "#", "=", " ", "\t", "${x}")
	}
	lines := []string{
		"bootstrap.servers=a:1", "metadata.broker.list=b:2", "security.protocol=sasl_plaintext", "  # a comment \\",
		"sasl.mechanism=PLAIN", "sasl.mechanisms=SCRAM-SHA-512", " sasl.username=" + value(), "sasl.password=" + value(), "sasl.password=" + value(),
	}
	g.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	return strings.Join(lines, g.one("\n", "\r\n")) + g.one("", "\n")
}

func TestLoginsAreThoseOfKcat(t *testing.T) {
	g, dir := generator{rand.New(rand.NewPCG(*seed, 0))}, t.TempDir()
	for range 100 {
		text := g.kcatFile()
		path := save(t, dir, "kcat.conf", text)
		cluster, err := read(path)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		dump := harness.Run(t, exec.Command("kcat", "-F", path, "-L", "-X", "dump"))
		for key, got := range map[string]string{
			"metadata.broker.list": strings.Join(cluster.Brokers.Strings(), ","), "sasl.mechanisms": cluster.SASLMechanism,
			"sasl.username": cluster.SASLUsername, "sasl.password": string(cluster.SASLPassword),
		} {
			if want := regexp.MustCompile(`(?m)^` + key + ` = .*$`).FindString(dump); want != key+" = "+got {
				t.Errorf("%q\n   kcat: %q\nCulvert: %q", text, want, got)
			}
		}
	}
}
