package server

import (
	"culvert/internal/config"
	"culvert/internal/kafka"
	"culvert/internal/transport"
)

func newKafka(settings *config.Kafka, env environment) (transport.Service, error) {
	dial, err := env.dial(&settings.Dialing)
	if err != nil {
		return nil, err
	}
	virtual, err := settings.VirtualOptions(env.log)
	if err != nil {
		return nil, err
	}
	return kafka.New(kafka.Options{
		Seeds:         settings.Brokers.Strings(),
		Dial:          dial,
		Virtual:       virtual,
		Rack:          settings.Rack,
		ReadOnly:      settings.ReadOnly,
		Auth:          settings.AuthOptions(),
		Budgets:       env.budgets,
		MaxFrameBytes: int(settings.MaxFrame),
		BrokerTimeout: settings.BrokerTimeout,
		Observer:      env.observer,
		Log:           env.log,
	})
}
