package observe

import (
	"cmp"
	"maps"
	"slices"
)

// maxMemoryUsers bounds the labels that clients can cause, of holders and of waiters alike.
const maxMemoryUsers = 5

// MemoryUser is the connections that share a principal and a client id.
type MemoryUser struct {
	Principal, ClientID string
	Bytes               int64
	// Waiting counts those that are paused until there is memory for them.
	Waiting int
}

// MemoryUsers returns the few who hold most, and the few with most connections that wait.
func (l *Listener) MemoryUsers() []MemoryUser {
	l.mu.Lock()
	clients := slices.Collect(maps.Keys(l.clients))
	l.mu.Unlock()
	sums := map[[2]string]MemoryUser{}
	for _, c := range clients {
		if own := c.memoryUse(); own.Bytes > 0 || own.Waiting > 0 {
			name := [2]string{own.Principal, own.ClientID}
			own.Bytes, own.Waiting = own.Bytes+sums[name].Bytes, own.Waiting+sums[name].Waiting
			sums[name] = own
		}
	}
	users := slices.SortedFunc(maps.Values(sums), func(a, b MemoryUser) int { return cmp.Compare(b.Bytes, a.Bytes) })
	holders := min(len(users), maxMemoryUsers)
	waiters := slices.DeleteFunc(users[holders:], func(u MemoryUser) bool { return u.Waiting == 0 })
	slices.SortStableFunc(waiters, func(a, b MemoryUser) int { return b.Waiting - a.Waiting })
	return users[:holders+min(len(waiters), maxMemoryUsers)]
}

func (c *Client) memoryUse() MemoryUser {
	c.mu.Lock()
	defer c.mu.Unlock()
	use := MemoryUser{Principal: c.principal, ClientID: c.id}
	if a := c.account; a != nil {
		use.Bytes = a.Requests.Held() + a.Responses.Held()
		if a.Requests.Waiting() || a.Responses.Waiting() {
			use.Waiting = 1
		}
	}
	return use
}
