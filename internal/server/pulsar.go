package server

import (
	"cmp"
	"context"
	"net"

	"culvert/internal/config"
	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/rehearsal"
	"culvert/internal/transport"
)

func newPulsar(settings *config.Pulsar, env environment) (transport.Service, error) {
	var intercept func(context.Context, net.Conn, *observe.Client) net.Conn
	if settings.Rehearse {
		intercept = rehearsal.Interceptor(env.rules, observe.NewLimitedLog(env.log))
	}
	return pulsar.New(pulsar.Options{
		Seeds:          settings.Seeds(),
		Dial:           env.dial,
		WebBrokers:     settings.WebBrokers(),
		WebDial:        webDial(settings, env),
		ProxyHeader:    settings.BrokerProxyProtocol,
		BrokerTLS:      settings.BrokerTLS,
		BrokerListener: settings.BrokerListener,
		Advertise:      string(settings.Advertise),
		Allowed:        settings.Allowed(),
		KeepAlive:      settings.Policy(),
		Login:          settings.Login(),
		Intercept:      intercept,
		Budgets:        env.budgets,
		Extra:          env.extra,
		Observer:       env.observer,
		Log:            env.log,
	})
}

// webDial reaches the brokers as their other connections do, except that the
// scheme of --broker-http decides on TLS.
func webDial(settings *config.Pulsar, env environment) transport.Dial {
	brokers := settings.WebBrokers()
	return func(ctx context.Context, address string) (net.Conn, error) {
		dialer := *env.dialer()
		if brokers[0].Scheme == "https" {
			dialer.TLS = cmp.Or(dialer.TLS, new(transport.BrokerTLS))
		} else {
			dialer.TLS = nil
		}
		return dialer.Dial(ctx, address)
	}
}
