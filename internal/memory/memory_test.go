package memory

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const mebibyte = 1 << 20

// claim is a Reserve that runs in the background until it is granted.
type claim struct {
	Hold
	done chan struct{}
}

func ask(t *testing.T, l *Ledger, bytes int) *claim {
	c := &claim{done: make(chan struct{})}
	go func() {
		if err := l.Reserve(t.Context(), &c.Hold, bytes); err == nil {
			close(c.done)
		}
	}()
	synctest.Wait()
	return c
}

func (c *claim) granted() bool {
	synctest.Wait()
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// hog asks for up to so many frames, releases none, and stops at the first wait.
func hog(t *testing.T, budgets *Budgets, frames, bytes int) *Ledger {
	l := &budgets.NewAccount().Requests
	for range frames {
		c := ask(t, l, bytes)
		if !c.granted() {
			break
		}
	}
	return l
}

func TestHogsLeaveRoomForALighterClient(t *testing.T) {
	for _, test := range []struct{ hogs, frames, bytes, light int }{
		{1, 1000, mebibyte, 20 * mebibyte},
		{30, 5, mebibyte, 512 << 10},
		{1000, 5, mebibyte, 512 << 10},
		{1000, 100, 16 << 10, maxShare},
	} {
		synctest.Test(t, func(t *testing.T) {
			budgets := NewBudgets(0)
			for range test.hogs {
				hog(t, budgets, test.frames, test.bytes)
			}
			if budgets.Requests.Waiting() == 0 {
				t.Fatalf("%+v: no hog was stopped", test)
			}
			light := &budgets.NewAccount().Requests
			if light.Exhausted() || !light.HasRoom(new(Hold), test.light) {
				t.Errorf("%+v: the light client must wait", test)
			}
			if most := budgets.Requests.Limit() + int64(test.hogs*maxShare+test.bytes); budgets.Used() > most {
				t.Errorf("%+v: %d bytes are held, want at most %d", test, budgets.Used(), most)
			}
		})
	}
}

func TestASlowBrokerLeavesRoomForTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets := NewBudgets(0)
		write := func(broker string, bytes int) *claim {
			l := &budgets.NewAccount().Requests
			l.WaitsFor(broker)
			return ask(t, l, bytes)
		}
		first := write("slow", mebibyte)
		var waiting []*claim
		for range 200 {
			c := write("slow", mebibyte)
			if !c.granted() {
				waiting = append(waiting, c)
			}
		}
		if backlog := budgets.Requests.Backlogs()["slow"]; backlog > budgets.Requests.Limit()/2 || len(waiting) == 0 {
			t.Fatalf("%d bytes wait for one broker", backlog)
		}
		healthy := write("healthy", 20*mebibyte)
		if !healthy.granted() {
			t.Error("a write to another broker waits")
		}
		healthy.Release()
		light := write("slow", maxShare+200<<10)
		if !light.granted() {
			t.Error("a lighter write to the same broker waits")
		}
		light.Release()
		first.Release()
		if !waiting[0].granted() || waiting[1].granted() {
			t.Error("room for one did not admit the oldest, and it alone")
		}
	})
}

func TestAParkedOverdraftAdmitsItsOwnLedgerWithinBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets, _, first := full(t)
		stranger, second := ask(t, &budgets.NewAccount().Requests, mebibyte), ask(t, first.ledger, DefaultBytes)
		if second.granted() {
			t.Fatal("it joined an overdraft that can end by itself")
		}
		first.Park()
		third := ask(t, first.ledger, mebibyte)
		if !second.granted() || third.granted() || stranger.granted() {
			t.Fatal("only the second may join")
		}
		first.Take(&second.Hold)
		first.Shrink(maxShare)
		if first.Overdraws() || !stranger.granted() {
			t.Error("what fits in a share still overdraws")
		}
	})
}

// full returns budgets with all borrowed and the overdraft taken.
func full(t *testing.T) (budgets *Budgets, borrowed *Hold, overdraft *claim) {
	budgets, borrowed = NewBudgets(0), new(Hold)
	budgets.NewAccount().Requests.Charge(borrowed, DefaultBytes)
	return budgets, borrowed, ask(t, &budgets.NewAccount().Requests, mebibyte)
}

func TestNobodyCanTakeAShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets, _, _ := full(t)
		account := budgets.NewAccount()
		share, more := ask(t, &account.Requests, maxShare), ask(t, &account.Requests, 1)
		if !share.granted() || more.granted() || !account.Requests.Exhausted() || account.Responses.Exhausted() {
			t.Fatal("a ledger must get its share and no more")
		}
		time.Sleep(time.Minute)
		share.Release()
		if !more.granted() || budgets.Requests.Waited() != time.Minute {
			t.Errorf("its own release did not end its wait, or %v is not a minute", budgets.Requests.Waited())
		}
	})
}

func TestTheLightestIsAdmittedFirstAndTheOldestOverdraws(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets, borrowed, overdraft := full(t)
		wait := func(bytes int) *claim { return ask(t, &budgets.NewAccount().Requests, bytes) }
		huge, heavy, light := wait(DefaultBytes), wait(60*mebibyte), wait(30*mebibyte)
		borrowed.Release()
		if !light.granted() || heavy.granted() || huge.granted() {
			t.Fatal("only the lightest fits")
		}
		overdraft.Release()
		if !huge.granted() || heavy.granted() {
			t.Fatal("the overdraft did not go to the oldest")
		}
		budgets.Resize(2 * DefaultBytes)
		if !heavy.granted() {
			t.Error("a larger budget admitted nobody, or the overdraft counts against it")
		}
	})
}

func TestOnlyABorrowerHoardsAndOnlyWhileAnotherIsStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets := NewBudgets(0)
		heavy, modest := hog(t, budgets, 1000, mebibyte), hog(t, budgets, 1, maxShare)
		hog(t, budgets, 1000, mebibyte)
		if heavy.Hoards(time.Hour) {
			t.Error("it hoards although only hogs wait")
		}
		hog(t, budgets, 1, 50*mebibyte)
		if !heavy.Hoards(Patience) || heavy.Hoards(Patience-1) || modest.Hoards(time.Hour) {
			t.Error("only the borrower hoards, and only after Patience")
		}
	})
}

// A missed wake-up shows as a deadlock of the bubble.
func TestEveryWaitEndsAndTheBudgetIsWholeAfterwards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets := NewBudgets(4 * mebibyte)
		var readers sync.WaitGroup
		for seed := range uint64(20) {
			l := &budgets.NewAccount().Responses
			for lane := range uint64(3) {
				readers.Go(func() {
					random := rand.New(rand.NewPCG(seed, lane))
					for range 200 {
						ctx, cancel := context.WithCancel(t.Context())
						if random.IntN(10) == 0 {
							time.AfterFunc(time.Millisecond, cancel)
						}
						var h, part Hold
						reserve := func(h *Hold) {
							_ = l.Reserve(ctx, h, 1+random.IntN(1<<random.IntN(23))) // Some are cancelled on purpose.
						}
						l.WaitsFor([]string{"", "a", "b"}[random.IntN(3)])
						reserve(&h)
						reserve(&h)
						h.Park()
						reserve(&part)
						h.Take(&part)
						h.Shrink(random.IntN(mebibyte))
						time.Sleep(time.Duration(random.IntN(2)) * time.Millisecond)
						h.Release()
						cancel()
					}
				})
			}
		}
		readers.Wait()
		if b := &budgets.Responses; b.Used() != 0 || b.free() != b.Limit() || b.overdraft.holds+b.overdraft.parked+len(b.Backlogs()) != 0 || b.Waited() == 0 {
			t.Errorf("used %d, free %d, overdraft %+v, backlogs %v, waited %v", b.Used(), b.free(), b.overdraft, b.Backlogs(), b.Waited())
		}
	})
}

func TestOnlyAnAccountsFirstLoansCountAsANewcomers(t *testing.T) {
	budgets := NewBudgets(0)
	ledger := &budgets.NewAccount().Requests
	borrow := func(times, bytes int) int64 {
		for range times {
			var hold Hold
			ledger.Charge(&hold, bytes)
			hold.Release()
		}
		return budgets.FirstLoans()
	}
	if within, one, many := borrow(100, maxShare), borrow(1, maxShare+1000), borrow(1000, 1<<20); within != 0 || one != 1000 || many != firstLoanBytes {
		t.Errorf("%d bytes count within the share, %d after one small loan and %d after many", within, one, many)
	}
}
