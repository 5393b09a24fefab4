package config

import (
	"cmp"
	"maps"
	"regexp"
	"strings"

	"culvert/internal/kafka/auth"
)

// knownModule matches the login modules whose work Culvert does, in any package,
// since Spark and Flink move them. Another may give its options any meaning.
var knownModule = regexp.MustCompile(`(^|\.)(Plain|Scram|OAuthBearer|IAM)LoginModule$`)

func (c clientConfig) applyLogin(s *SASL) error {
	var module string
	jaas := newClientOptions(nil, c.dir)
	if text := c.get("sasl.jaas.config"); text != "" {
		var err error
		module, jaas.values, err = parseJAAS(text)
		if err != nil {
			return problem(clientConfigSetting, "sasl.jaas.config: %w", err)
		}
	}
	mechanism := c.get("sasl.mechanism", "sasl.mechanisms")
	if strings.HasPrefix(c.values["sasl.login.callback.handler.class"], "software.amazon.msk.") {
		mechanism = mskIAM
	}
	s.SASLMechanism = strings.ToUpper(cmp.Or(s.SASLMechanism, mechanism))

	var err error
	switch s.SASLMechanism {
	case auth.Plain, auth.Scram256, auth.Scram512:
		err = c.applyPassword(s, jaas)
	case auth.OAuthBearer:
		err = c.applyOAuth(s, jaas)
	case mskIAM:
		err = applyIAM(s, jaas)
	case "":
		return problem(clientConfigSetting, "it has no sasl.mechanism, which to a client means Kerberos; add one that Culvert supports, such as PLAIN")
	default:
		return problem(clientConfigSetting, "Culvert cannot log in by %s; set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM, "+
			"or leave the login to the clients with --name-per-broker or --port-per-broker", s.SASLMechanism)
	}
	if module != "" && !knownModule.MatchString(module) {
		return problem(clientConfigSetting, "Culvert cannot honour the login module %.200q in sasl.jaas.config; give it a copy of the file that names Kafka's own", module)
	}
	// A client does not read the keys of other mechanisms either.
	c.under("sasl.kerberos.")
	c.under("sasl.oauthbearer.")
	c.get("sasl.username", "sasl.password")
	return cmp.Or(c.refuseUnasked("sasl.", "security."), err)
}

func (c clientConfig) applyPassword(s *SASL, jaas clientOptions) error {
	java, kcat := jaas.get("username"), c.get("sasl.username")
	if java != "" && kcat != "" && java != kcat && s.SASLUsername == "" {
		return problem(clientConfigSetting, "sasl.jaas.config and sasl.username name different users, and Java and kcat may each take another; remove one")
	}
	s.delegationToken = strings.EqualFold(jaas.get("tokenauth"), "true")
	return s.takeCredentials(cmp.Or(java, kcat), cmp.Or(jaas.get("password"), c.get("sasl.password")))
}

func (s *SASL) takeCredentials(username, password string) error {
	s.SASLUsername, s.SASLPassword = cmp.Or(s.SASLUsername, username), cmp.Or(s.SASLPassword, Secret(password))
	if s.SASLUsername == "" || s.SASLPassword == "" {
		return problem(clientConfigSetting, "it lacks the credentials for %s; add them there, or give --sasl-username and --sasl-password", s.SASLMechanism)
	}
	return nil
}

// applyOAuth reads the keys of Kafka's own login handler, of librdkafka, and of
// Strimzi's handler, whose keys begin with "oauth.".
func (c clientConfig) applyOAuth(s *SASL, jaas clientOptions) error {
	const own = "sasl.oauthbearer."
	id := cmp.Or(c.get(own+"client.credentials.client.id"), jaas.get("clientId", "oauth.client.id"), c.get(own+"client.id"))
	secret := cmp.Or(c.get(own+"client.credentials.client.secret"), jaas.get("clientSecret", "oauth.client.secret"), c.get(own+"client.secret"))
	scope := cmp.Or(c.get(own+"scope"), jaas.get("scope", "oauth.scope"))
	url := cmp.Or(jaas.get("oauth.token.endpoint.uri"), c.get(own+"token.endpoint.url"))
	if path := jaas.get("oauth.access.token.location"); path != "" {
		url = tokenFileScheme + path
	}
	s.SASLTokenURL = cmp.Or(s.SASLTokenURL, resolveTokenURL(c.dir, url))
	s.audience = jaas.get("oauth.audience")
	if extensions := c.extensions(jaas); s.SASLExtensions == nil {
		s.SASLExtensions = extensions
	}

	// The endpoint has its own trust: no client uses the brokers' for it.
	kafka, kafkaErr := jaas.readTLS("")
	strimzi, strimziErr := jaas.readTLS("oauth.")
	librdkafka := clientTLS{stores: keyFiles{authorities: c.keyFile(c.get("https.ca.location"), c.get("https.ca.pem"), "", "")}}
	s.endpointTLS = cmp.Or(kafka, strimzi, librdkafka)

	err := cmp.Or(kafkaErr, strimziErr, jaas.refuseUnasked("ssl.", "oauth.", "unsecured"), c.refuseUnasked(own, "enable.sasl.", "https."))
	if err != nil || s.tokenFile() != "" {
		return err
	}
	s.SASLScope = cmp.Or(s.SASLScope, scope)
	return s.takeCredentials(id, secret)
}

func (c clientConfig) extensions(jaas clientOptions) map[string]string {
	extensions := map[string]string{}
	for pair := range strings.SplitSeq(c.get("sasl.oauthbearer.extensions"), ",") {
		if key, value, ok := strings.Cut(strings.TrimSpace(pair), "="); ok {
			extensions[key] = value
		}
	}
	maps.Copy(extensions, jaas.under("extension_"))
	maps.Copy(extensions, jaas.under("oauth.sasl.extension."))
	return extensions
}

func applyIAM(s *SASL, jaas clientOptions) error {
	if jaas.get("awsRoleArn") != "" {
		return problem(clientConfigSetting, "awsRoleArn is not supported; put the role in an AWS profile, and name that in awsProfileName or AWS_PROFILE")
	}
	s.awsProfile = jaas.get("awsProfileName")
	return jaas.refuseUnasked("aws")
}
