package clients

import (
	"math"
	"slices"
)

// Harm is what can go wrong with a record.
type Harm string

const (
	// Lost records were reported as delivered, and are not stored.
	Lost Harm = "lost"
	// Doubled counts the stored records beyond each first one.
	Doubled Harm = "doubled"
	// Reordered is the fewest records whose removal leaves a partition in order.
	Reordered Harm = "reordered"
	// Undelivered records got an error, or have no outcome.
	Undelivered Harm = "undelivered"
)

// Harms lists every Harm.
var Harms = []Harm{Lost, Doubled, Reordered, Undelivered}

// assess compares what one writer was told with what is stored, in the order of the log.
func assess(outcomes map[Write]outcome, stored []Write) map[Harm]int {
	counts, seen, sequences := map[Harm]int{}, map[Write]bool{}, [WriterPartitions][]int{}
	first := math.MaxInt
	for write := range outcomes {
		first = min(first, write.Sequence)
	}
	for _, write := range stored {
		switch {
		case seen[write] && outcomes[write] != "":
			counts[Doubled]++
		case !seen[write] && write.Sequence >= first: // One that was sent too late to count can still overtake.
			seen[write] = true
			sequences[write.Partition()] = append(sequences[write.Partition()], write.Sequence)
		}
	}
	for _, partition := range sequences {
		counts[Reordered] += len(partition) - longestRise(partition)
	}
	for write, outcome := range outcomes {
		switch {
		case outcome != delivered:
			counts[Undelivered]++
		case !seen[write]:
			counts[Lost]++
		}
	}
	return counts
}

// overtaken returns the records that stand behind a later one of their partition, or behind themselves.
func overtaken(outcomes map[Write]outcome, stored []Write) (late []Write) {
	var next [WriterPartitions]int
	for _, write := range stored {
		if outcomes[write] != "" && write.Sequence < next[write.Partition()] {
			late = append(late, write)
		}
		next[write.Partition()] = max(next[write.Partition()], write.Sequence+1)
	}
	return late
}

// longestRise is the length of the longest increasing subsequence.
func longestRise(numbers []int) int {
	var ends []int // ends[i] is the least number that ends a rise of i+1.
	for _, n := range numbers {
		i, _ := slices.BinarySearch(ends, n)
		ends = slices.Replace(ends, i, min(i+1, len(ends)), n)
	}
	return len(ends)
}
