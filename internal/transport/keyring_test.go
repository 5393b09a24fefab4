package transport

import (
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
)

func TestASlowLoadHoldsUpNoOtherHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, pools := filepath.Join(t.TempDir(), "ca.pem"), make(chan *x509.CertPool, 1)
		old, renewed := x509.NewCertPool(), x509.NewCertPool()
		pools <- old
		keyring := must(NewKeyring(func() (Keys, error) { return Keys{Authorities: <-pools}, nil }, slog.New(slog.DiscardHandler), file))
		wantError(t, os.WriteFile(file, nil, 0o600), "")
		go keyring.current()
		synctest.Wait()
		if keyring.current().Authorities != old {
			t.Error("during the load, the previous keys must serve")
		}
		pools <- renewed
		synctest.Wait()
		if keyring.current().Authorities != renewed {
			t.Error("the new keys do not serve")
		}
	})
}
