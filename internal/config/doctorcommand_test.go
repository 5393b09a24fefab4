package config

import "testing"

func TestDoctorCommandIsQuotedAndHoldsNoSecret(t *testing.T) {
	file := must(Load(write(t, t.TempDir(), "c.yaml", `
kafka:
  brokers: "a:1,[::1]:2"
  dial-proxy: socks5://ann:hunter2@127.0.0.1:1080
  sasl-mechanism: PLAIN
  sasl-username: ann
  sasl-password: hunter2
pulsar:
  brokers: pulsar+ssl://p:6651
  dial-map: p=127.0.0.1
`)))
	for i, want := range []string{
		`culvert doctor --brokers 'a:1,[::1]:2' --dial-proxy "${CULVERT_DIAL_PROXY:?set it to the URL with its password}"`,
		`culvert doctor --brokers pulsar+ssl://p:6651 --broker-tls --dial-map p=127.0.0.1`,
	} {
		if got := DoctorCommand(file.Listeners[i]); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
