package server

import (
	"log/slog"
	"strings"
	"testing"

	"culvert/internal/config"
)

func TestAnnounceWarnsOffLoopback(t *testing.T) {
	for _, test := range []struct {
		settings config.Listener
		want     string
		warns    bool
	}{
		{config.Listener{Listen: "127.0.0.1:9092"}, "advertise=127.0.0.1:9092", false},
		{config.Listener{Listen: "0.0.0.0:9092", Advertise: "lb:9092"}, "advertise=lb:9092", false},
		{config.Listener{Listen: ":9092"}, "add --advertise", true},
	} {
		var log strings.Builder
		(&listener{settings: &config.Kafka{Listener: test.settings}}).announce(slog.New(slog.NewTextHandler(&log, nil)))
		if !strings.Contains(log.String(), test.want) || strings.Contains(log.String(), "WARN") != test.warns {
			t.Errorf("%s logged %s", test.settings.Listen, &log)
		}
	}
}
