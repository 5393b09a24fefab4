//go:build linux && (amd64 || arm64)

package serial

import (
	"testing"

	"culvert/internal/buffer"
	"culvert/internal/socket/sockettest"
)

func TestAStepThatWaitsHoldsNoWorker(t *testing.T) {
	for name, wait := range map[string]func(*Lock){
		"outside the lock":   func(l *Lock) { l.Outside(func() {}) },
		"for a lengthy turn": (*Lock).Lengthy,
		"for a condition": func(l *Lock) {
			done := false
			go l.Do(func() { done = true })
			l.Wait(func() bool { return done })
		},
	} {
		t.Run(name, func(t *testing.T) {
			conn, peer := sockettest.Connected(t)
			reader, lock, held := buffer.NewReader(conn), &Lock{Turnstile: NewTurnstile()}, make(chan bool)
			reader.Serve(t.Context(), func(f *buffer.Frame) error {
				f.Release()
				lock.EnterFrom(reader)
				defer lock.Leave()
				wait(lock)
				held <- conn.HoldsWorker()
				return nil
			}, func(error) {})
			if _, err := peer.Write(make([]byte, buffer.PrefixBytes)); err != nil {
				t.Fatal(err)
			}
			if <-held {
				t.Error("the wait has held up other connections")
			}
		})
	}
}

func TestAStepThatWaitsForTheLockHoldsNoWorker(t *testing.T) {
	conn, peer := sockettest.Connected(t)
	reader, lock := buffer.NewReader(conn), new(Lock)
	lock.Enter()
	defer lock.Leave()
	reader.Serve(t.Context(), func(f *buffer.Frame) error {
		f.Release()
		lock.EnterFrom(reader)
		lock.Leave()
		return nil
	}, func(error) {})
	if _, err := peer.Write(make([]byte, buffer.PrefixBytes)); err != nil {
		t.Fatal(err)
	}
	sockettest.AwaitBlocked("EnterFrom")
	if conn.HoldsWorker() {
		t.Error("the wait holds up other connections")
	}
}
