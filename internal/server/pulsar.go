package server

import (
	"culvert/internal/config"
	"culvert/internal/pulsar"
	"culvert/internal/transport"
)

func newPulsar(settings *config.Pulsar, env environment) (transport.Service, error) {
	return pulsar.New(pulsar.Options{
		Seeds:          settings.Seeds(),
		Dial:           env.dial,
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
