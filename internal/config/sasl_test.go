package config

import (
	"regexp"
	"strings"
	"testing"
)

func TestLoginProblems(t *testing.T) {
	t.Setenv("AWS_REGION", "")
	const (
		user  = "sasl-username: u, sasl-password: hunter2, "
		oauth = user + "sasl-mechanism: OAUTHBEARER, "
	)
	users := func(text string) string { return "scram-users: '" + write(t, t.TempDir(), "users", text) + "'" }
	for settings, want := range map[string]string{
		"sasl-mechanism: GSSAPI":                        `cannot log in by "GSSAPI"; use PLAIN`,
		"sasl-mechanism: plain, sasl-username: u":       `PLAIN needs sasl-password`,
		"sasl-mechanism: AWS_MSK_IAM":                   `needs sasl-aws-region`,
		user:                                            `sasl-username: .*add sasl-mechanism`,
		user + "sasl-mechanism: PLAIN, sasl-scope: s":   `sasl-scope: PLAIN has no use`,
		user + "sasl-mechanism: PLAIN, listen: ':9092'": `identity in sasl-mechanism.*allow-shared-identity`,
		oauth: `needs sasl-token-url`,
		oauth + "sasl-token-url: login.example.com/oauth2": `needs a scheme`,
		"scram-users: absent":                              `scram-users: open .*absent`,
		users("a=b\nhunter2"):                              `line 2 is not USER=PASSWORD`,
		users("a=b\n\na=hunter2"):                          `line 3 repeats`,

		oauth + "sasl-token-url: 'https://h', sasl-extensions: a_b=c": `"a_b" is no extension's name`,
	} {
		_, err := load(t, "kafka: {brokers: 'a:1', "+settings+"}")
		if err == nil || !regexp.MustCompile(want).MatchString(err.Error()) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\n got %v\nwant %s", settings, err, want)
		}
	}
}

func TestRegionOfMSK(t *testing.T) {
	t.Setenv("AWS_REGION", "ap-south-1")
	for settings, want := range map[string]struct {
		region string
		tls    bool
	}{
		"brokers: 'b-1.c.x.c2.kafka.eu-west-1.amazonaws.com:9098'":                          {"eu-west-1", true},
		"brokers: 'boot-x.c1.kafka-serverless.us-east-2.amazonaws.com:9098'":                {"us-east-2", true},
		"brokers: 'b-1.c.x.c2.kafka.eu-west-1.amazonaws.com:9098', sasl-aws-region: others": {"others", true},
		"brokers: 'tunnel:9098'": {"ap-south-1", false},
	} {
		k := must(load(t, "kafka: {sasl-mechanism: aws_msk_iam, "+settings+"}")).Listeners[0].(*Kafka)
		if k.SASLAWSRegion != want.region || k.BrokerTLS != want.tls || k.AuthOptions().Own == nil {
			t.Errorf("%s: got region %q and TLS %v", settings, k.SASLAWSRegion, k.BrokerTLS)
		}
	}
}

func TestSCRAMUsersFollowTheirFile(t *testing.T) {
	dir := t.TempDir()
	path := write(t, dir, "users", "\ufeff# ours\r\nalice = a=b\\c#d \r\n")
	// Clients keep their identity, so any address will do.
	options := must(load(t, "kafka: {brokers: 'a:1', listen: ':9092', scram-users: '"+path+"'}")).Listeners[0].(*Kafka).AuthOptions()
	want := func(user, password string) {
		t.Helper()
		if got := must(options.Password(user)); got != password {
			t.Errorf("%s has the password %q, want %q", user, got, password)
		}
	}
	want("alice", `a=b\c#d`)
	want("bob", "")
	write(t, dir, "users", "bob=new")
	want("alice", "")
	want("bob", "new")
	for text, admits := range map[string]bool{"bob=new": true, "# nobody yet\n": false, "bob": false} {
		write(t, dir, "users", text)
		if cause, _ := options.Obstacle([]string{"SCRAM-SHA-256"}, true); (cause == "") != admits {
			t.Errorf("with %q the obstacle is %q", text, cause)
		}
	}
}

func FuzzParseUsers(f *testing.F) {
	f.Add("# comment\r\nalice=secret\n bob = a=b ")
	f.Add("=\nalice")
	f.Fuzz(func(t *testing.T, text string) {
		passwords, _ := parseUsers(text)
		for user, password := range passwords {
			if again, err := parseUsers(user + "=" + password); err != nil || len(again) != 1 || again[user] != password {
				t.Errorf("%q=%q reads back as %v, error %v", user, password, again, err)
			}
		}
	})
}
