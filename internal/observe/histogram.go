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
	// Sums holds the total of each bucket's durations.
	Sums [len(Bounds) + 1]time.Duration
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

// Sum returns the total of all durations.
func (h Histogram) Sum() (sum time.Duration) {
	for _, part := range h.Sums {
		sum += part
	}
	return sum
}

// Plus returns a histogram of the durations of both.
func (h Histogram) Plus(other Histogram) Histogram {
	for i, n := range other.Buckets {
		h.Buckets[i] += n
		h.Sums[i] += other.Sums[i]
	}
	return h
}

// Since returns what was added to an earlier reading of the same histogram.
func (h Histogram) Since(earlier Histogram) Histogram {
	for i, n := range earlier.Buckets {
		h.Buckets[i] -= n
		h.Sums[i] -= earlier.Sums[i]
	}
	return h
}

// Quantile estimates the duration that the share q of all stayed below. It takes
// a bucket's durations to lie evenly around their mean, as widely as the
// bucket's limits allow. It is zero for an empty histogram.
func (h Histogram) Quantile(q float64) time.Duration {
	rank := q * float64(h.Count())
	for i, n := range h.Buckets {
		if rank > float64(n) || n == 0 {
			rank -= float64(n)
			continue
		}
		mean := h.Sums[i] / time.Duration(n)
		if i == len(Bounds) || n == 1 {
			return mean
		}
		var lower time.Duration
		if i > 0 {
			lower = Bounds[i-1]
		}
		// A reading may catch a duration in the count and not yet in the sum.
		mean = min(max(mean, lower), Bounds[i])
		spread := min(mean-lower, Bounds[i]-mean)
		return mean + time.Duration(float64(spread)*(2*rank/float64(n)-1))
	}
	return 0
}
