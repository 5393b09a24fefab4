package admin

import (
	"cmp"
	"slices"
	"strings"

	"culvert/internal/observe"
)

// maxHolders bounds the clients that are named for the memory that they hold,
// and the further ones that get metrics because they wait.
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

// memoryUser is the connections that share a principal and an id, whatever their hosts.
type memoryUser struct {
	principal, id string
	// name is the id, or else the host of the oldest connection.
	name  string
	bytes int64
	// waiting counts the connections that are paused until there is memory for them.
	waiting int
}

// memoryUsers returns all who hold memory or wait for it, the heaviest first. The
// page and the metrics both go by it, so that they name the same clients.
func memoryUsers(connections []observe.ClientStatus) (users []*memoryUser) {
	known := map[[2]string]*memoryUser{}
	for _, c := range connections {
		if c.MemoryBytes == 0 && !c.WaitsForMemory {
			continue
		}
		// A label must be valid UTF-8, and two that become equal must be summed.
		c.Principal, c.ID = strings.ToValidUTF8(c.Principal, "\uFFFD"), strings.ToValidUTF8(c.ID, "\uFFFD")
		key := [2]string{c.Principal, c.ID}
		user := known[key]
		if user == nil {
			user = &memoryUser{principal: c.Principal, id: c.ID, name: nameOf(c.Identity)}
			known[key], users = user, append(users, user)
		}
		user.bytes += c.MemoryBytes
		if c.WaitsForMemory {
			user.waiting++
		}
	}
	slices.SortStableFunc(users, func(a, b *memoryUser) int { return cmp.Compare(b.bytes, a.bytes) })
	return users
}

func memoryUseOf(users []*memoryUser) memoryUse {
	use := memoryUse{Holders: []holder{}}
	for _, user := range users {
		use.HeldBytes += user.bytes
		if user.bytes > 0 && len(use.Holders) < maxHolders {
			use.Holders = append(use.Holders, holder{user.name, user.bytes})
		}
		if user.waiting > 0 {
			use.Waiting = append(use.Waiting, user.name)
		}
	}
	use.Waiting = first(union(use.Waiting, nil), maxNamed)
	return use
}

// measured returns the few who hold most, and the few others with most connections that wait.
func measured(users []*memoryUser) []*memoryUser {
	holders := first(users, maxHolders)
	waiters := slices.DeleteFunc(slices.Clone(users[len(holders):]), func(u *memoryUser) bool { return u.waiting == 0 })
	slices.SortStableFunc(waiters, func(a, b *memoryUser) int { return b.waiting - a.waiting })
	return slices.Concat(holders, first(waiters, maxHolders))
}
