package server

import (
	"culvert/internal/config"
	"culvert/internal/pulsar"
	"culvert/internal/transport"
)

func newPulsar(settings *config.Pulsar, env environment) (transport.Service, error) {
	dial, err := env.dial(&settings.Dialing)
	if err != nil {
		return nil, err
	}
	return pulsar.New(pulsar.Options{
		Seeds:          settings.Brokers.Strings(settings.BrokerTLS),
		Dial:           dial,
		BrokerTLS:      settings.BrokerTLS,
		BrokerListener: settings.BrokerListener,
		Advertise:      string(settings.Advertise),
		Allowed:        settings.Allowed(),
		KeepAlive:      settings.Policy(),
		Login:          settings.Login(),
		Budgets:        env.budgets,
		Observer:       env.observer,
		Log:            env.log,
	})
}
