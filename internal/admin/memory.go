package admin

import (
	"cmp"
	"slices"
)

// maxHolders bounds the clients that are named for the memory that they hold.
const maxHolders = 5

// memoryUse says who holds a listener's memory, and who waits for some.
type memoryUse struct {
	HeldBytes int64 `json:"held_bytes"`
	// Holders are the heaviest clients, the heaviest first.
	Holders []holder `json:"holders"`
	// Waiting names the clients that are paused until there is memory for them.
	Waiting []string `json:"waiting"`
}

type holder struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

func memoryUseOf(clients []*client) memoryUse {
	use := memoryUse{Holders: []holder{}}
	for _, c := range clients {
		if c.MemoryBytes > 0 {
			use.HeldBytes, use.Holders = use.HeldBytes+c.MemoryBytes, append(use.Holders, holder{c.name(), c.MemoryBytes})
		}
		if c.WaitsForMemory {
			use.Waiting = append(use.Waiting, c.name())
		}
	}
	slices.SortStableFunc(use.Holders, func(a, b holder) int { return cmp.Compare(b.Bytes, a.Bytes) })
	use.Holders, use.Waiting = first(use.Holders, maxHolders), first(union(use.Waiting, nil), maxNamed)
	return use
}
