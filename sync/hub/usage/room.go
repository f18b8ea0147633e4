package usage

import (
	"slices"
	"time"
)

const (
	// keptDays is how far behind UTC's date a day is forgotten. No time zone is still in it.
	keptDays = 2
	// keptRuns bounds the earlier runs that are kept though the ledger has them. At the bound the smallest goes.
	keptRuns = 100
	// crowdedFor is how long a rule stays crowded if the ledger says no more of it.
	crowdedFor = time.Minute
)

// A room is one rule's part of a table, over all its books.
type room struct {
	rule string
	// size counts its accounts, and fresh those that are.
	size, fresh int
	// waiting counts its charges that await a verdict.
	waiting int
	// crowdedUntil ends the time in which Redis is taken to have no room for its new buckets.
	crowdedUntil time.Time
	// spares are the accounts that may be forgotten, in the order of their acknowledgement. Some have changed since.
	spares []*account
}

func (t *Table) roomOf(rule []byte) *room {
	for _, r := range t.rooms {
		if r.rule == string(rule) {
			return r
		}
	}
	r := &room{rule: string(rule)}
	t.rooms = append(t.rooms, r)
	return r
}

// stored notes that the ledger has an account, and lists it if it has not changed since.
func (a *account) stored() {
	if a.fresh {
		a.fresh, a.room.fresh = false, a.room.fresh-1
	}
	if a.acknowledged() && !a.listed {
		a.listed, a.room.spares = true, append(a.room.spares, a)
	}
}

// fitsInRedis reports whether the ledger could store another bucket of a rule. The agent decides, before it counts:
// a total that may have been sent or journaled can never move to another bucket, or it could be billed under both.
func (t *Table) fitsInRedis(r *room, now time.Time) bool {
	return !now.Before(r.crowdedUntil) && (t.credit == 0 || r.fresh < t.credit)
}

// makeRoom reports whether a rule may open an account. It may grow while it holds less than is free of twice the
// capacity: so a flooded rule stops at the capacity, and leaves as much to the others. Beyond that it replaces
// accounts of the largest rule, or else its own: two for one, which brings a table that is too large back in bounds.
func (t *Table) makeRoom(r *room) (made bool) {
	for range 2 {
		free, largest := 2*t.capacity, r
		for _, other := range t.rooms {
			free -= other.size
			if other.size > largest.size {
				largest = other
			}
		}
		if r.size < free {
			return true
		}
		made = t.evict(largest) || t.evict(r) || made
	}
	return made
}

func (t *Table) evict(r *room) bool {
	for len(r.spares) > 0 {
		a := r.spares[0]
		r.spares[0], r.spares, a.listed = nil, r.spares[1:], false
		if a.acknowledged() {
			delete(a.book.days[a.Day], a.Key)
			r.size--
			a.book.incarnation++
			return true
		}
	}
	return false
}

// forgetOld drops the old days of a book that the ledger has just answered for, and then a book that is of no more use.
func (t *Table) forgetOld(b *book, now time.Time) {
	old := dayOf(now.UTC()) - keptDays
	t.forgetDays(b, func(day Day) bool { return day <= old })
	kept := slices.DeleteFunc(slices.Clone(t.books[1:]), func(b *book) bool { return !b.done() })
	switch {
	case b != t.own && b.done() && len(b.days) == 0 && dayOf(fromMillis(b.EndedMS)) <= old:
	case len(kept) > keptRuns:
		b = slices.MinFunc(kept, func(a, b *book) int { return a.size() - b.size() })
		t.forgetDays(b, func(Day) bool { return true })
	default:
		return
	}
	t.books = slices.DeleteFunc(t.books, func(other *book) bool { return other == b })
}

// forgetDays leaves a day of which anything waits for a batch. No account of the book may be in flight: the rest are then all spares.
func (t *Table) forgetDays(b *book, chosen func(Day) bool) {
	for day := range b.days {
		onDay := func(a *account) bool { return a.book == b && a.Day == day }
		queued := func(q *queue) bool { return slices.ContainsFunc(q.accounts, onDay) }
		claimed := func(u *bundle) bool {
			return slices.ContainsFunc(u.charges, func(c charge) bool { return onDay(c.account) })
		}
		if !chosen(day) || slices.ContainsFunc(b.queues, queued) || slices.ContainsFunc(b.bundles, claimed) {
			continue
		}
		for _, r := range t.rooms {
			before := len(r.spares)
			r.spares = slices.DeleteFunc(r.spares, onDay)
			r.size -= before - len(r.spares)
		}
		delete(b.days, day)
		b.incarnation++ // in case the clock goes back to it
		t.rooms = slices.DeleteFunc(t.rooms, func(r *room) bool { return r.size == 0 })
	}
}
