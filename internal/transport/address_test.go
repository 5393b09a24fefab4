package transport

import (
	"errors"
	"testing"
)

func TestParseHostPort(t *testing.T) {
	for address, want := range map[string]struct {
		host string
		port uint16
		err  error
	}{
		"kafka:9092":  {"kafka", 9092, nil},
		"[::1]:65535": {"::1", 65535, nil},
		":0":          {"", 0, nil},
		"kafka":       {err: ErrNotHostPort},
		"::1:9092":    {err: ErrNotHostPort},
		"kafka:":      {err: ErrBadPort},
		"kafka:+1":    {err: ErrBadPort},
		"kafka:65536": {err: ErrBadPort},
	} {
		if host, port, err := ParseHostPort(address); host != want.host || port != want.port || !errors.Is(err, want.err) {
			t.Errorf("%s gave %q, %d, %v", address, host, port, err)
		}
	}
}

func FuzzParseHostPort(f *testing.F) {
	f.Add("[::1]:09092")
	f.Fuzz(func(t *testing.T, address string) {
		host, port, err := ParseHostPort(address)
		if err != nil {
			return
		}
		if hostAgain, portAgain, err := ParseHostPort(JoinHostPort(host, port)); err != nil || hostAgain != host || portAgain != port {
			t.Errorf("%q, %d came back as %q, %d, %v", host, port, hostAgain, portAgain, err)
		}
	})
}
