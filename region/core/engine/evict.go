package engine

import (
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// entryLife is how long a refilled entry stays after its last use. It outlasts
	// the entry's lease, so the next account does not meet this one as a rival.
	entryLife = 2 * wire.LeaseTTL
	// evictionTries bounds the search for room on the decision path.
	evictionTries = 8
	// A room that has a right to a place, and finds nothing to evict at once, may take the table
	// past its bound by an eighth and leastSlack, until the sweeper has caught up.
	leastSlack = 1024
)

// evictable reports whether an entry may go. Usage that the ledger lacks never does, unless the ledger has refused it.
func evictable(m home.Moment, en *entry, p pressure) bool {
	rested := m.Mono-en.ActiveAt() >= entryLife
	switch {
	case en.pinned() || en.Held() > 0 || en.queue != unqueued || en.Unanswered():
		return false
	case en.Unacknowledged(m):
		return en.Refused() && p == yielding
	case en.Refilled():
		return rested || p >= crowded
	}
	// One that is not served is a copy of what another home has taken over.
	return p == yielding || p == tight && rested && (!en.is(served) || en.Global(m) && en.OverHalfLeft())
}

// evict counts a locked shard's row as gone if it may go, and returns whether the caller is to remove it.
func (t *table) evict(m home.Moment, r *row, p pressure) (gone bool) {
	if r.queue == unqueued { // the usual reason to stay in a flood, known without unpacking
		t.visit(m, r, func(en *entry) {
			gone = evictable(m, en, p)
			if gone && blanketOf(en.Policy()) > 0 {
				s := &t.shards[en.shard]
				s.evictedFullFrom = max(s.evictedFullFrom, en.FullFrom())
			}
		})
	}
	if gone {
		t.noteDebt(r, false)
		t.count(r, -1)
		t.counters.evictions.Add(1)
	}
	return gone
}

// excess is how many rows the table has beyond its bound. It is full from 0 on.
func (t *table) excess() int { return int(t.keys.Load()) - t.config.MaxKeys }

// makeRoom reports whether a key may be added to its locked shard, and tries to evict from
// that if the table is full. Entries in spared belong to the request at hand.
func (t *table) makeRoom(m home.Moment, s *shard, key string, spared []part) bool {
	if t.excess() < 0 {
		return true
	}
	q, made := t.rooms.squeezeFor(key, t.excess()), false
	s.rows.sweep(evictionTries, func(r *row) bool {
		for i := range spared {
			if r.open != nil && spared[i].entry == r.open {
				return false
			}
		}
		p := q.on(r)
		if made { // one that still counts is not given up for nothing
			p = crowded
		}
		gone := t.evict(m, r, p)
		made = made || gone
		return gone
	})
	return made && t.excess() < t.rooms.size() || q.entitled && t.excess() < t.config.MaxKeys/8+leastSlack
}
