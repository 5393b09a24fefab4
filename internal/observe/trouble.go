package observe

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Slow is the time beyond which a broker's answer is a trouble.
	Slow = time.Second
	// Remembered is how long a trouble is kept, also after its client has left.
	Remembered = 15 * time.Minute

	maxTroubles = 32  // of one connection
	maxDeparted = 512 // of one listener
)

// WaitsByDesign reports whether an API's duration is the client's choice, and
// so says nothing of a broker's health.
func WaitsByDesign(api string) bool {
	return api == "Fetch" || api == "ShareFetch" || api == "JoinGroup" || api == "SyncGroup"
}

// TroubleKind says where a trouble came from.
type TroubleKind uint8

// The kinds of trouble, from the gravest.
const (
	FaultTrouble TroubleKind = iota // a fault that reached the client
	ErrorTrouble                    // an answer with an error code
	SlowTrouble                     // a broker's slow answer
)

// Trouble is the latest of a run of like mishaps that one connection had.
type Trouble struct {
	Kind TroubleKind
	// Fault is set in a FaultTrouble, and Error, the code's name, in an ErrorTrouble.
	Fault FaultKind
	Error string
	// Retriable is set for an error that a lost broker can cause.
	Retriable bool
	// Broker, Topic and Role, the name of a producer or consumer, are set where they are known.
	Broker, Topic, Role string

	Detail string
	// Last is the present while a lasting fault goes on.
	Last time.Time
	harm *harm
}

// harm holds the function of a lasting fault, since troubles must be comparable.
type harm struct{ lasts func() bool }

// cause is what two troubles of one run have in common.
func (t Trouble) cause() Trouble {
	t.Detail, t.Last, t.harm = "", time.Time{}, nil
	return t
}

// suffer records a trouble. The caller holds c.mu.
func (c *Client) suffer(t Trouble) {
	if i := slices.IndexFunc(c.troubles, func(earlier Trouble) bool { return earlier.cause() == t.cause() }); i >= 0 {
		t.harm = cmp.Or(t.harm, c.troubles[i].harm)
		c.troubles = slices.Delete(c.troubles, i, i+1)
	} else if len(c.troubles) == maxTroubles {
		c.troubles = slices.Delete(c.troubles, 0, 1)
	}
	t.Last = time.Now()
	c.troubles = append(c.troubles, t)
}

// ownTroubles leaves out what is long past, and the error by which a client was
// told of a fault. The caller holds c.mu.
func (c *Client) ownTroubles() []Trouble {
	troubles := slices.Clone(c.troubles)
	for i, t := range troubles {
		if t.harm != nil && t.harm.lasts() {
			troubles[i].Last = time.Now()
		}
	}
	return slices.DeleteFunc(troubles, func(t Trouble) bool {
		tells := func(fault Trouble) bool {
			return t.Kind == ErrorTrouble && fault.Kind == FaultTrouble && t.Last.Sub(fault.Last).Abs() < time.Second &&
				(fault.Topic == t.Topic || fault.Topic == "" || t.Topic == "")
		}
		return time.Since(t.Last) > Remembered || slices.ContainsFunc(c.troubles, tells)
	})
}

// departure is a closed connection that had a trouble.
type departure struct {
	likeness departureLikeness
	status   ClientStatus
}

// departureLikeness lets a client that reconnects in a loop take one place.
type departureLikeness struct {
	Identity
	cause Trouble
}

func (l *Listener) remember(status ClientStatus) {
	if len(status.Troubles) == 0 {
		return
	}
	likeness := departureLikeness{status.Identity, status.Troubles[len(status.Troubles)-1].cause()}
	likeness.Source = status.Host()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.departed = slices.DeleteFunc(l.departed, func(d *departure) bool {
		return d.likeness == likeness || time.Since(d.status.Left) > Remembered
	})
	if len(l.departed) == maxDeparted {
		l.departed = slices.Delete(l.departed, 0, 1)
	}
	l.departed = append(l.departed, &departure{likeness, status})
}

// Departed describes the connections that closed lately after a trouble, oldest
// first. The caller must not change their lists.
func (l *Listener) Departed() []ClientStatus {
	l.mu.Lock()
	defer l.mu.Unlock()
	var statuses []ClientStatus
	for _, d := range l.departed {
		if time.Since(d.status.Left) <= Remembered {
			statuses = append(statuses, d.status)
		}
	}
	return statuses
}
