package config

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"culvert/internal/kafka/auth"
)

const mskIAM = "AWS_MSK_IAM"

// saslSettings lists what each mechanism takes.
var saslSettings = map[string]struct{ required, optional []string }{
	"":            {},
	auth.Plain:    {required: []string{"sasl-username", "sasl-password"}},
	auth.Scram256: {required: []string{"sasl-username", "sasl-password"}},
	auth.Scram512: {required: []string{"sasl-username", "sasl-password"}},
	auth.OAuthBearer: {
		required: []string{"sasl-username", "sasl-password", "sasl-token-url"},
		optional: []string{"sasl-scope", "sasl-extensions"},
	},
	mskIAM: {required: []string{"sasl-aws-region"}},
}

// SASL holds the login that Culvert makes for clients that make none.
type SASL struct {
	SASLMechanism  string            `name:"sasl-mechanism" placeholder:"NAME" help:"Log in for clients that do not: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM."`
	SASLUsername   string            `name:"sasl-username" placeholder:"NAME" help:"The user, or the OAuth client id."`
	SASLPassword   Secret            `name:"sasl-password" placeholder:"SECRET" help:"The password, or the OAuth client secret. file:PATH reads it from a file."`
	SASLTokenURL   TokenURL          `name:"sasl-token-url" placeholder:"URL" help:"OAuth endpoint that issues tokens for client credentials, or file:PATH for a file that holds the token."`
	SASLScope      string            `name:"sasl-scope" placeholder:"SCOPES" help:"OAuth scopes to ask for, separated by spaces."`
	SASLExtensions map[string]string `name:"sasl-extensions" mapsep:"," placeholder:"KEY=VALUE,..." help:"SASL extensions to send with each OAuth token."`
	SASLAWSRegion  string            `name:"sasl-aws-region" placeholder:"REGION" help:"Region of an MSK cluster. The default is the one in a broker's name, or AWS_REGION."`

	// Taken from a client's configuration, which has forms that flags do not.
	awsProfile      string
	delegationToken bool // The username and password are a token's id and HMAC.
	audience        string
	endpointTLS     clientTLS
}

var mskHost = regexp.MustCompile(`\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com`)

// checkSASL completes the settings and validates them.
func (a *KafkaAccess) checkSASL(brokers Addresses) error {
	a.SASLMechanism = strings.ToUpper(strings.TrimSpace(a.SASLMechanism))
	takes, ok := saslSettings[a.SASLMechanism]
	if !ok {
		return problem("sasl-mechanism", "Culvert cannot log in by %q; use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM", a.SASLMechanism)
	}
	if a.SASLMechanism == auth.OAuthBearer && a.tokenFile() != "" {
		takes.required, takes.optional = []string{"sasl-token-url"}, []string{"sasl-extensions"}
	}
	if a.SASLMechanism == mskIAM {
		if m := mskHost.FindStringSubmatch(strings.Join(brokers.Strings(), " ")); m != nil {
			a.SASLAWSRegion = cmp.Or(a.SASLAWSRegion, m[1])
			a.BrokerTLS = true // MSK takes IAM logins over nothing else
		}
		a.SASLAWSRegion = cmp.Or(a.SASLAWSRegion, os.Getenv("AWS_REGION"))
	}
	for _, s := range []struct {
		name  string
		given bool
	}{
		{"sasl-username", a.SASLUsername != ""},
		{"sasl-password", a.SASLPassword != ""},
		{"sasl-token-url", a.SASLTokenURL != ""},
		{"sasl-scope", a.SASLScope != ""},
		{"sasl-extensions", len(a.SASLExtensions) > 0},
		{"sasl-aws-region", a.SASLAWSRegion != ""},
	} {
		switch required := slices.Contains(takes.required, s.name); {
		case required && !s.given:
			return problem("sasl-mechanism", "%s needs --%s", a.SASLMechanism, s.name)
		case s.given && a.SASLMechanism == "":
			return problem(s.name, "it needs a mechanism; add --sasl-mechanism")
		case s.given && !required && !slices.Contains(takes.optional, s.name):
			return problem(s.name, "%s has no use for it; remove it or change --sasl-mechanism", a.SASLMechanism)
		}
	}
	return a.checkOAuth()
}

// Credential maps settings that have passed Check. It is nil without a mechanism.
func (s *SASL) Credential() *auth.Credential {
	switch password := string(s.SASLPassword); {
	case s.SASLMechanism == "":
		return nil
	case s.SASLMechanism == mskIAM:
		return auth.MSKIAM(s.SASLAWSRegion, s.awsProfile)
	case s.SASLMechanism == auth.OAuthBearer:
		return auth.OAuth(s.issuer(), s.SASLExtensions)
	case s.delegationToken:
		return auth.DelegationToken(s.SASLMechanism, s.SASLUsername, password)
	default:
		return auth.Password(s.SASLMechanism, s.SASLUsername, password)
	}
}

// SCRAM holds the ways for clients to keep their SCRAM identity.
type SCRAM struct {
	SCRAMUsers            Path `name:"scram-users" placeholder:"FILE" help:"USER=PASSWORD lines for the clients that log in by SCRAM. Edits apply to the next login."`
	SCRAMDelegationTokens bool `name:"scram-delegation-tokens" help:"Serve SCRAM clients without their passwords, through a delegation token that each user creates."`
}

func (s *SCRAM) checkSCRAM() error {
	if s.SCRAMUsers == "" {
		return nil
	}
	if _, err := s.passwords(); err != nil {
		return problem("scram-users", "%w", err)
	}
	return nil
}

func (s *SCRAM) password(user string) (string, error) {
	passwords, err := s.passwords()
	return passwords[user], err
}

func (s *SCRAM) holdsNone() bool {
	passwords, _ := s.passwords() // A file that cannot be read serves nobody either.
	return len(passwords) == 0
}

func (s *SCRAM) passwords() (map[string]string, error) {
	text, err := readText(s.SCRAMUsers)
	if err != nil {
		return nil, err
	}
	passwords, err := parseUsers(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.SCRAMUsers, err)
	}
	return passwords, nil
}

// parseUsers reads USER=PASSWORD lines. No error repeats a line.
func parseUsers(text string) (map[string]string, error) {
	passwords := map[string]string{}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		user, password, _ := strings.Cut(line, "=")
		user, password = strings.TrimSpace(user), strings.TrimSpace(password)
		switch {
		case user == "" || password == "":
			return nil, fmt.Errorf("line %d is not USER=PASSWORD", i+1)
		case passwords[user] != "":
			return nil, fmt.Errorf("line %d repeats the user of an earlier line", i+1)
		}
		passwords[user] = password
	}
	return passwords, nil
}

// AuthOptions maps settings that have passed Check.
func (k *Kafka) AuthOptions() auth.Options {
	options := auth.Options{Own: k.Credential(), DelegationTokens: k.SCRAMDelegationTokens}
	if k.SCRAMUsers != "" {
		options.Password, options.HoldsNone = k.password, k.holdsNone
	}
	return options
}
