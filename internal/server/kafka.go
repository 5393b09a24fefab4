package server

import (
	"culvert/internal/config"
	"culvert/internal/kafka"
	"culvert/internal/kafka/filter"
	"culvert/internal/transport"
)

func newKafka(settings *config.Kafka, env environment) (transport.Service, error) {
	view, err := settings.ViewOptions(env.log)
	if err != nil {
		return nil, err
	}
	return kafka.New(kafka.Options{
		Seeds:         settings.Seeds(),
		Dial:          env.dial,
		ClusterID:     settings.ClusterID,
		View:          view,
		Rack:          settings.Rack,
		Filters:       filter.Options{ReadOnly: settings.ReadOnly, Rules: env.rules},
		Auth:          settings.AuthOptions(),
		Budgets:       env.budgets,
		Extra:         env.extra,
		MaxFrameBytes: int(settings.MaxFrame),
		BrokerTimeout: settings.BrokerTimeout,
		Observer:      env.observer,
		Log:           env.log,
	})
}
