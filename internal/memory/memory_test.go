package memory

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestEachAccountCountsItsOwnAndSharesTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets := NewBudgets(200)
		a, b := budgets.NewAccount(), budgets.NewAccount()
		var fits, overdraws, waits Hold
		reserve := func(l *Ledger, h *Hold, bytes int) {
			go func() {
				if err := l.Reserve(t.Context(), h, bytes); err != nil {
					t.Error(err)
				}
			}()
			synctest.Wait()
		}
		expect := func(heldByA, heldByB int64) {
			t.Helper()
			synctest.Wait()
			if a.Responses.Held() != heldByA || b.Responses.Held() != heldByB || budgets.Used() != heldByA+heldByB {
				t.Errorf("%d and %d of %d are held, want %d and %d", a.Responses.Held(), b.Responses.Held(), budgets.Used(), heldByA, heldByB)
			}
		}
		reserve(&a.Responses, &fits, 60)
		reserve(&a.Responses, &overdraws, 70)
		reserve(&b.Responses, &waits, 30)
		expect(130, 0)
		if a.Requests.Exhausted() || a.Responses.Hoards(14*time.Second) || !a.Responses.Hoards(15*time.Second) {
			t.Error("only responses are short, and hoarding them takes 15 seconds")
		}
		overdraws.Release()
		expect(60, 30)
		if a.Responses.Hoards(time.Hour) {
			t.Error("a client hoards although there is room")
		}
		fits.Release()
		waits.Release()
		expect(0, 0)
	})
}
