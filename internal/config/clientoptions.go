package config

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// clientOptions are a client's properties, or the options of its login module.
// They remember which keys were asked for, so that no security key is dropped
// in silence.
type clientOptions struct {
	values map[string]string
	asked  map[string]bool
	dir    string // Relative paths start here.
}

func newClientOptions(values map[string]string, dir string) clientOptions {
	return clientOptions{values, map[string]bool{}, dir}
}

// get returns the value of the first key that has one.
func (o clientOptions) get(keys ...string) (value string) {
	for _, key := range keys {
		o.asked[key] = true
		value = cmp.Or(value, o.values[key])
	}
	return value
}

// under returns the values whose keys begin with prefix, by the rest of the key.
func (o clientOptions) under(prefix string) map[string]string {
	found := map[string]string{}
	for key := range o.values {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			found[rest] = o.get(key)
		}
	}
	return found
}

// harmlessPairs match the key=value pairs that change nothing in whom a client
// trusts or who it is, or that ask for what Culvert does anyway.
var harmlessPairs = []string{
	// Formats are told from a file's content.
	`(oauth\.)?ssl\.(key|trust)store\.type=(JKS|JCEKS|PKCS12|PEM)`,
	`ssl\.protocol=(SSL|TLS|TLSv1\.[23])`,
	`ssl\.(key|trust)manager\.algorithm=(SunX509|NewSunX509|PKIX)`,
	`(oauth\.)?ssl\.secure\.random\.implementation=.*`,
	`ssl\.ca\.certificate\.stores=Root`,

	// Only brokers read these.
	`(ssl\.(client\.auth|principal\.mapping\.rules)|sasl\.(enabled\.mechanisms|mechanism\..*|server\..*)|security\.inter\.broker\.protocol)=.*`,
	`sasl\.oauthbearer\.(jwks\..*|expected\..*|clock\.skew\.seconds)=.*`,

	// Timing, and what a client reads out of its token for its own log.
	`sasl\.login\.(refresh|retry|connect|read)\..*`,
	`sasl\.oauthbearer\.((sub|scope)\.claim\.name|header\.urlencode)=.*`,
	`oauth\.(.*\.(seconds|millis|claim|prefix)|http\.retries|access\.token\.is\.jwt|enable\.metrics|include\.accept\.header)=.*`,
	`aws(DebugCreds|MaxRetries|MaxBackOffTimeMs|StsRegion)=.*`,

	// The classes and methods whose work Culvert does itself.
	`sasl\.(login|client)\.callback\.handler\.class=.*\.(OAuthBearerLogin|JaasClientOauthLogin|IAMClient|IAMOAuthBearerLogin)CallbackHandler`,
	`sasl\.oauthbearer\.jwt\.(retriever|validator)\.class=org\.apache\.kafka\..*\.(Default|ClientCredentials|File|Client)Jwt(Retriever|Validator)`,
	`sasl\.oauthbearer\.method=oidc`,
	`(sasl\.oauthbearer|oauth\.client\.credentials)\.grant\.type=client_credentials`,
	`enable\.sasl\.oauthbearer\.unsecure\.jwt=false`,
}

// harmless is compiled on first use, since it is large and most processes never need it.
var harmless = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(` + strings.Join(harmlessPairs, "|") + `)$`)
})

// refuseUnasked names the keys with one of the prefixes that would have an
// effect in a client, and have none here.
func (o clientOptions) refuseUnasked(prefixes ...string) error {
	var refused []string
	for _, key := range slices.Sorted(maps.Keys(o.values)) {
		concerned := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
		if value := o.values[key]; concerned && !o.asked[key] && value != "" && !harmless().MatchString(key+"="+value) {
			refused = append(refused, key)
		}
	}
	if len(refused) == 0 {
		return nil
	}
	return problem(clientConfigSetting, "Culvert cannot honour %s; if you can do without, give it a copy of the file that leaves that out",
		strings.Join(refused, ", "))
}
