package cli

import (
	"strings"
	"testing"

	"culvert/internal/config"
	"culvert/internal/server"
)

func TestDemoStepsAsideOnlyFromItsUsualPort(t *testing.T) {
	taken, err := server.Bind("127.0.0.1:0", "")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	busy := config.ListenAddress(taken.Addr().String())

	socket, err := bindPreferring("", busy, "--listen")
	if err != nil {
		t.Fatalf("with the usual port busy: %v", err)
	}
	socket.Close()
	if _, err := bindPreferring(busy, "127.0.0.1:0", "--listen"); err == nil || !strings.Contains(err.Error(), "--listen") {
		t.Errorf("with the given port busy: %v", err)
	}
}
