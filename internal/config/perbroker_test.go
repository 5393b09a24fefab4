package config

import (
	"fmt"
	"regexp"
	"testing"

	"culvert/internal/certtest"
)

func TestAddressesPerBroker(t *testing.T) {
	const listener, names = "kafka:\n  - brokers: a:9092\n    ", "name-per-broker: b{id}.example.com\n    "
	certificate := "tls-cert: " + certtest.NewCA(t).Issue(t, "culvert").BothFile + "\n    "

	got := must(load(t, listener+"listen: '[::1]:9092'\n    port-per-broker: 9100 - 9101")).Listeners[0]
	if bound := fmt.Sprint(BrokerAddresses(got)); bound != "[[::1]:9100 [::1]:9101]" {
		t.Errorf("the listener also binds %s", bound)
	}
	if got = must(load(t, listener+names+certificate)).Listeners[0]; BrokerPattern(got) != "b{id}.example.com" || BrokerAddresses(got) != nil {
		t.Errorf("the names are %q", BrokerPattern(got))
	}

	for text, want := range map[string]string{
		names:                                `3: name-per-broker: .*add tls-cert`,
		names + "port-per-broker: 9100-9101": `3: .*excludes port-per-broker`,
		names + certificate + "advertise: b1.example.com:1":                      `3: .*one broker's name`,
		"port-per-broker: 9100":                                                  `3: .*like 9100-9119`,
		"port-per-broker: 9092-9099":                                             `3: .*holds the port of listen`,
		"port-per-broker: 9100-9101\n    broker-ids: one":                        `3: .*shows the real brokers`,
		"port-per-broker: 9100-9101\n    virtual-brokers: 3":                     `3: .*shows the real brokers`,
		"port-per-broker: 9100-9101\nadmin: 127.0.0.1:9101":                      `3: .*127.0.0.1:9101 is also the admin address`,
		"port-per-broker: 9100-9101\n  - {brokers: b:1, listen: '0.0.0.0:9100'}": `3: .*another listener's`,
	} {
		if _, err := load(t, listener+text); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
