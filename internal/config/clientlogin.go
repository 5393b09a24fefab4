package config

import (
	"cmp"
	"regexp"
	"strings"

	"culvert/internal/kafka/auth"
)

var (
	jaasOption = regexp.MustCompile(`([\w.]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;"']+))`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

// jaasOptions returns the key=value pairs of a JAAS login module.
func jaasOptions(text string) map[string]string {
	options := map[string]string{}
	for _, match := range jaasOption.FindAllStringSubmatch(text, -1) {
		options[match[1]] = jaasEscape.ReplaceAllString(match[2]+match[3]+match[4], "$1")
	}
	return options
}

func (c *clientConfig) applyLogin(s *SASL) error {
	jaas := jaasOptions(c.get("sasl.jaas.config"))
	mechanism := c.get("sasl.mechanism", "sasl.mechanisms")
	if strings.HasPrefix(c.get("sasl.login.callback.handler.class"), "software.amazon.msk.") {
		mechanism = mskIAM
	}
	s.SASLMechanism = strings.ToUpper(cmp.Or(s.SASLMechanism, mechanism))

	var username, password string
	switch s.SASLMechanism {
	case auth.Plain, auth.Scram256, auth.Scram512:
		username, password = cmp.Or(jaas["username"], c.get("sasl.username")), cmp.Or(jaas["password"], c.get("sasl.password"))
		s.delegationToken = strings.EqualFold(jaas["tokenauth"], "true")
	case auth.OAuthBearer:
		username = cmp.Or(c.get("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"), jaas["clientId"])
		password = cmp.Or(c.get("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"), jaas["clientSecret"])
		s.SASLTokenURL = cmp.Or(s.SASLTokenURL, c.get("sasl.oauthbearer.token.endpoint.url"))
		s.SASLScope = cmp.Or(s.SASLScope, c.get("sasl.oauthbearer.scope"), jaas["scope"])
		if s.SASLExtensions == nil {
			s.SASLExtensions = c.extensions(jaas)
		}
	case mskIAM:
		if jaas["awsRoleArn"] != "" {
			return problem(clientConfigSetting, "awsRoleArn is not supported; put the role in an AWS profile, and name that in awsProfileName or AWS_PROFILE")
		}
		s.awsProfile = jaas["awsProfileName"]
		return nil
	case "":
		return problem(clientConfigSetting, "it has no sasl.mechanism, which to a client means Kerberos; add one that Culvert supports, such as PLAIN")
	default:
		return problem(clientConfigSetting, "Culvert cannot log in by %s; set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM", s.SASLMechanism)
	}
	s.SASLUsername, s.SASLPassword = cmp.Or(s.SASLUsername, username), cmp.Or(s.SASLPassword, Secret(password))
	if s.SASLUsername == "" || s.SASLPassword == "" {
		return problem(clientConfigSetting, "it lacks the credentials for %s; add them there, or give --sasl-username and --sasl-password", s.SASLMechanism)
	}
	return nil
}

func (c *clientConfig) extensions(jaas map[string]string) map[string]string {
	extensions := map[string]string{}
	for option, value := range jaas {
		if key, ok := strings.CutPrefix(option, "extension_"); ok {
			extensions[key] = value
		}
	}
	for pair := range strings.SplitSeq(c.get("sasl.oauthbearer.extensions"), ",") {
		if key, value, ok := strings.Cut(strings.TrimSpace(pair), "="); ok {
			extensions[key] = value
		}
	}
	return extensions
}
