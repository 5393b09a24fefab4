package memory

// Hold is the memory that one frame, request or answer has been granted, all
// from one Ledger. The zero value holds nothing. It is not safe for concurrent use.
type Hold struct {
	ledger    *Ledger
	bytes     int
	overdraws bool
	parked    bool
}

// Bytes returns how much has been granted.
func (h *Hold) Bytes() int { return h.bytes }

// Overdraws reports whether h lies outside the budget, as part of its one overdraft.
func (h *Hold) Overdraws() bool { return h.overdraws }

// Release returns all that h holds, and leaves it empty.
func (h *Hold) Release() {
	switch {
	case h.overdraws:
		h.ledger.budget.update(func() { h.endOverdraft(0) })
	case h.ledger != nil:
		h.ledger.giveBack(h.bytes)
	}
	*h = Hold{}
}

// Grow makes h hold at least so many bytes, whatever the limit. An empty Hold
// has no ledger to charge, and stays empty.
func (h *Hold) Grow(bytes int) {
	if h.ledger != nil && bytes > h.bytes {
		h.ledger.Charge(h, bytes-h.bytes)
	}
}

// Shrink returns what h holds beyond so many bytes. If the budget has room for
// the rest, that stops being an overdraft.
func (h *Hold) Shrink(bytes int) {
	l, bytes := h.ledger, min(bytes, h.bytes)
	switch {
	case h.overdraws:
		l.budget.update(func() {
			h.unpark()
			if l.need(bytes) <= l.budget.free() {
				h.endOverdraft(bytes)
			} else {
				l.add(int64(bytes-h.bytes), true)
			}
		})
	case l != nil && bytes < h.bytes:
		l.giveBack(h.bytes - bytes)
	}
	h.bytes = bytes
}

// Take moves all that from holds into h. Both must be empty or of one Ledger.
func (h *Hold) Take(from *Hold) {
	switch {
	case from.ledger == nil:
		return
	case h.ledger == nil:
		*h = *from
	case h.overdraws || from.overdraws:
		h.ledger.budget.update(func() {
			h.beginOverdraft()
			h.ledger.Charge(h, from.bytes)
			from.beginOverdraft()
			from.endOverdraft(0)
		})
	default:
		h.bytes += from.bytes
	}
	*from = Hold{}
}

// Park tells that h cannot be released before its ledger has been granted more,
// as with one part of an answer. If h overdraws, the ledger's waiters join it,
// since they would otherwise wait for it for ever. Unpark, Shrink and Release end that.
func (h *Hold) Park() {
	if h.overdraws && !h.parked {
		h.ledger.budget.update(func() {
			h.parked = true
			h.ledger.budget.overdraft.parked++
		})
	}
}

// Unpark undoes Park.
func (h *Hold) Unpark() {
	if h.parked {
		h.ledger.budget.update(h.unpark)
	}
}

// The methods below run under the budget's lock.

func (h *Hold) unpark() {
	if h.parked {
		h.parked = false
		h.ledger.budget.overdraft.parked--
	}
}

// beginOverdraft moves what h has so far out of the budget.
func (h *Hold) beginOverdraft() {
	if h.overdraws {
		return
	}
	l := h.ledger
	h.overdraws, l.budget.overdraft.ledger = true, l
	l.budget.overdraft.holds++
	l.add(int64(h.bytes), true)
	l.add(-int64(h.bytes), false)
}

// endOverdraft moves so many of h's bytes back into the budget, and returns the rest.
func (h *Hold) endOverdraft(keep int) {
	l := h.ledger
	h.unpark()
	h.overdraws = false
	l.budget.overdraft.holds--
	l.add(int64(keep), false)
	l.add(-int64(h.bytes), true)
}
