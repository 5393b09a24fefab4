package clients

import "testing"

func TestAssessCountsEachHarm(t *testing.T) {
	write := func(n int) Write { return Write{Sequence: n * WriterPartitions} }
	outcomes := map[Write]outcome{write(7): failed, write(8): sent}
	for n := range 7 {
		outcomes[write(n)] = delivered
	}
	var stored []Write
	for _, n := range []int{1, 2, 3, 0, 2, 3, 2, 9, 9} {
		stored = append(stored, write(n))
	}
	got := assess(outcomes, stored)
	if got[Lost] != 3 || got[Doubled] != 3 || got[Reordered] != 1 || got[Undelivered] != 2 {
		t.Errorf("got %v", got)
	}
	overtaken := assess(map[Write]outcome{write(1): delivered}, []Write{write(2), write(1), write(0)})
	if overtaken[Reordered] != 1 {
		t.Errorf("behind a record that does not count, got %v", overtaken)
	}
}
