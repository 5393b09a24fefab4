package clock

import (
	"math"
	"testing"
	"testing/synctest"
	"time"
)

func TestInstantsFollowVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, wall := Now(), time.Now()
		time.Sleep(time.Hour)
		if Since(began) != time.Hour || Until(began.Add(3*time.Hour)) != 2*time.Hour {
			t.Errorf("an hour has passed as %v", Since(began))
		}
		if At(wall) != began {
			t.Errorf("a Time and an Instant of one moment are %v apart", At(wall).Sub(began))
		}
		if age := Since(0); age < 365*24*time.Hour {
			t.Errorf("the zero value is only %v old", age)
		}
	})
}

func TestATimeLiesBetweenTheInstantsAroundIt(t *testing.T) {
	if before, at, after := Now(), At(time.Now()), Now(); at.Before(before) || at.After(after) {
		t.Errorf("%d is not between %d and %d", at, before, after)
	}
}

func TestZeroStaysZero(t *testing.T) {
	if !At(time.Time{}).IsZero() {
		t.Error("the zero Time has become a point in time")
	}
	if At(time.Time{}.Add(1)).IsZero() {
		t.Error("a deadline long past has become none")
	}
}

func TestALongWaitDoesNotEndInThePast(t *testing.T) {
	if end := Now().Add(math.MaxInt64); end != Never {
		t.Errorf("it ends in %v", Until(end))
	}
}
