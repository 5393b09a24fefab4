package security

import (
	"fmt"
	"maps"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"culvert/test/harness"
)

// keys are the settings of a listener. An empty value removes one.
type keys map[string]string

func (k keys) with(changes keys) keys {
	merged := maps.Clone(k)
	maps.Copy(merged, changes)
	maps.DeleteFunc(merged, func(_, value string) bool { return value == "" })
	return merged
}

// reaching returns the settings that lead to one of the brokers' listeners.
func (c *cluster) reaching(l listener) keys {
	var redirects []string
	for _, id := range harness.BrokerIDs {
		redirects = append(redirects, c.addr(l.ports+trapPorts, id)+"="+c.addr(l.ports, id))
	}
	settings := keys{"brokers": c.addr(l.ports+trapPorts, harness.BrokerIDs[0]), "dial-map": strings.Join(redirects, ","), "broker-timeout": "30s"}
	if l != shortSessions {
		settings["broker-tls-ca"] = c.ca.CertFile
	}
	return settings
}

func doctor(t *testing.T, settings keys, flags ...string) (report string, err error) {
	lines := []string{"kafka:"}
	for key, value := range settings {
		lines = append(lines, fmt.Sprintf("  %s: %q", key, value))
	}
	output, err := exec.CommandContext(t.Context(), harness.Binary(t), append([]string{"doctor", file(t, lines...)}, flags...)...).CombinedOutput()
	return string(output), err
}

// testDoctorsAdvice breaks a listener in one way at a time, and does what doctor says.
func testDoctorsAdvice(t *testing.T, c *cluster) {
	c.trap.Guard(t)
	identity, stranger := c.ca.Issue(t, "culvert"), harness.NewCA(t)
	scram := keys{"sasl-mechanism": scram512, "sasl-username": "culvert", "sasl-password": password("culvert")}
	oauth := scram.with(keys{"sasl-mechanism": oauthBearer, "sasl-token-url": issuer(t, time.Hour)})
	secured, trusted := c.reaching(serverTLS), keys{"broker-tls-ca": c.ca.CertFile}
	certified := keys{"broker-tls-cert": identity.CertFile, "broker-tls-key": identity.KeyFile}
	logins := c.reaching(saslTLS).with(scram)

	for name, test := range map[string]struct {
		faulty keys
		advice string
		remedy keys
	}{
		"no TLS":            {secured.with(keys{"broker-tls-ca": ""}), "Add --broker-tls, and --broker-tls-ca", trusted.with(keys{"broker-tls": "true"})},
		"needless TLS":      {c.reaching(shortSessions).with(scram).with(trusted), "remove --broker-tls and its options", keys{"broker-tls-ca": ""}},
		"unknown authority": {secured.with(keys{"broker-tls-ca": stranger.CertFile}), "certificate in --broker-tls-ca", trusted},
		"another name":      {secured.with(keys{"broker-tls-server-name": "other"}), "add --broker-tls-server-name kafka ", keys{"broker-tls-server-name": "kafka"}},
		"no certificate":    {c.reaching(mutualTLS), "--broker-tls-cert and --broker-tls-key", certified},
		"a stranger's certificate": {
			c.reaching(mutualTLS).with(keys{"broker-tls-cert": stranger.Issue(t, "culvert").BothFile}), "--broker-tls-cert and --broker-tls-key", certified,
		},
		"a wrong password":     {logins.with(keys{"sasl-password": "wrong-secret"}), "--sasl-password", scram},
		"a needless login":     {secured.with(scram), "--sasl-mechanism", keys{"sasl-mechanism": "", "sasl-username": "", "sasl-password": ""}},
		"a wrong OAuth secret": {logins.with(oauth).with(keys{"sasl-password": "wrong-secret"}), "--sasl-password", oauth},
		"no OAuth server":      {logins.with(oauth).with(keys{"sasl-token-url": "http://" + harness.FreeAddr(t)}), "--sasl-token-url", oauth},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := doctor(t, test.faulty)
			t.Log(report)
			if err == nil || !strings.Contains(report, test.advice) || strings.Contains(report, "-secret") {
				t.Errorf("want a failure, with %q and no password", test.advice)
			}
			report, err = doctor(t, test.faulty.with(test.remedy))
			if err != nil || !strings.Contains(report, "3 of 3") {
				t.Errorf("after the remedy, %v:\n%s", err, report)
			}
		})
	}
	testDoctorOnACLs(t, c, logins)
	report, err := doctor(t, c.reaching(saslTLS))
	if err != nil || !strings.Contains(report, "as far as the login") {
		t.Errorf("where clients log in themselves, %v:\n%s", err, report)
	}
}

func testDoctorOnACLs(t *testing.T, c *cluster, unprivileged keys) {
	acl := kadm.NewACLs().Allow("User:nobody").AllowHosts("192.0.2.7").Operations(kadm.OpRead).Topics("nothing").ResourcePatternType(kadm.ACLPatternLiteral)
	_, err := c.Admin(t).CreateACLs(harness.Context(t), acl)
	harness.Check(t, err)
	c.catchUp(t)
	for want, settings := range map[string]keys{"User:nobody from 192.0.2.7": c.reaching(serverTLS), "may not read the ACLs": unprivileged} {
		if report, err := doctor(t, settings); err != nil || !strings.Contains(report, want) {
			t.Errorf("want %q, got %v:\n%s", want, err, report)
		}
	}
}
