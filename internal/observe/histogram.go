package observe

import "time"

// Bounds are the inclusive upper limits of a Histogram's buckets.
var Bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second,
	10 * time.Second, 30 * time.Second,
}

// Histogram counts durations. Its last bucket holds those beyond all Bounds.
type Histogram struct {
	Buckets [len(Bounds) + 1]uint64
	Sum     time.Duration
}

func bucketOf(d time.Duration) int {
	for i := range Bounds {
		if d <= Bounds[i] {
			return i
		}
	}
	return len(Bounds)
}

// Count returns the number of durations.
func (h Histogram) Count() uint64 {
	var count uint64
	for _, n := range h.Buckets {
		count += n
	}
	return count
}

// Plus returns a histogram of the durations of both.
func (h Histogram) Plus(other Histogram) Histogram {
	for i, n := range other.Buckets {
		h.Buckets[i] += n
	}
	h.Sum += other.Sum
	return h
}

// Since returns what was added to an earlier reading of the same histogram.
func (h Histogram) Since(earlier Histogram) Histogram {
	for i, n := range earlier.Buckets {
		h.Buckets[i] -= n
	}
	h.Sum -= earlier.Sum
	return h
}

// Quantile estimates the duration that the share q of all stayed below, by
// interpolating within a bucket. It is zero for an empty histogram.
func (h Histogram) Quantile(q float64) time.Duration {
	rank := q * float64(h.Count())
	if rank == 0 {
		return 0
	}
	var lower time.Duration
	for i, upper := range Bounds {
		n := float64(h.Buckets[i])
		if rank <= n {
			return lower + time.Duration(float64(upper-lower)*rank/n)
		}
		rank -= n
		lower = upper
	}
	return lower
}
