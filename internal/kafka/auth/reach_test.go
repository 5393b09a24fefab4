package auth_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/view"
)

func obstacle(p *kafkatest.Proxy) string {
	synctest.Wait()
	return p.Options.Observer.State().Obstacle
}

func TestListenerThatAdmitsNobodySaysSo(t *testing.T) {
	holdingNone := auth.Options{Password: holds(nil), HoldsNone: func() bool { return true }}
	for name, test := range map[string]struct {
		offered []string
		options kafka.Options
		remedy  string
	}{
		"SCRAM":                {[]string{auth.Scram512}, kafka.Options{}, "--port-per-broker, or use --scram-users"},
		"Kerberos":             {[]string{auth.GSSAPI}, kafka.Options{Auth: holding}, "--name-per-broker"},
		"SCRAM beside PLAIN":   {[]string{auth.Scram512, auth.Plain}, kafka.Options{}, ""},
		"held passwords":       {[]string{auth.Scram512}, kafka.Options{Auth: holding}, ""},
		"no password held":     {[]string{auth.Scram512}, kafka.Options{Auth: holdingNone}, "add them to --scram-users"},
		"delegation tokens":    {[]string{auth.Scram512}, kafka.Options{Auth: delegating}, ""},
		"a port each":          {[]string{auth.GSSAPI}, kafka.Options{View: view.Options{Ports: brokerPorts}}, ""},
		"clients name brokers": {[]string{auth.Scram512}, kafka.Options{View: view.Options{IDs: view.Real}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			runSecured(t, func(t *testing.T, s *secured) {
				s.offered = test.offered
				p := s.Proxy(test.options)
				got := obstacle(p)
				if !strings.Contains(got, test.remedy) || test.remedy == "" && got != "" {
					t.Errorf("the obstacle is %q, want %q in it", got, test.remedy)
				}
				if test.options.View.IDs == view.Real {
					wantLogged(t, p, "only clients that name their broker")
				}
				if log := strings.Join(p.Log(), ""); strings.Count(log, "clients cannot log in") != min(len(got), 1) || !strings.Contains(log, got) {
					t.Error("the log must name an obstacle once, and otherwise none")
				}
			})
		})
	}
}

func TestMissingTokensAreAnObstacleUntilABrokerRestarts(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		s.offered = []string{auth.Scram256}
		giveKey := s.Intercept(kmsg.CreateDelegationToken, func(call *kafkatest.Call) kmsg.Response {
			return &kmsg.CreateDelegationTokenResponse{Version: call.Request.GetVersion(), ErrorCode: kerr.DelegationTokenAuthDisabled.Code}
		})
		p := s.proxy(delegating)
		s.wantRefused(p, as(auth.Scram256, "alice"), "delegation.token.secret.key")
		time.Sleep(time.Hour)
		if got := obstacle(p); !strings.Contains(got, "no tokens for --scram-delegation-tokens") {
			t.Errorf("the obstacle is %q", got)
		}

		giveKey()
		s.Brokers[0].Stop()
		time.Sleep(15 * time.Second)
		s.Brokers[0].Start()
		time.Sleep(time.Second)
		if got := obstacle(p); got != "" {
			t.Errorf("after a restart the obstacle is %q", got)
		}
		s.write(s.connect(p, as(auth.Scram256, "alice")))
	})
}
