package engine

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/bucket"
)

// endedChunk keeps a room's list from ever being copied whole.
const endedChunk = 1024

// A holdRoom has the ids whose calls met the same rules.
type holdRoom struct {
	rules uint64
	count int
	// ended are oldest first, in chunks that are not empty. An item is stale once its hold has gone, or has a later time.
	ended [][]endedHold
}

type endedHold struct {
	hold  *hold
	until bucket.Micros
}

func rulesOf(claims []bucket.Claim) (rules uint64) {
	for i := range claims {
		rules += xxhash.Sum64String(claims[i].Policy.Rule)
	}
	return rules
}

func (r *holdRoom) push(h *hold) {
	if len(r.ended) == 0 {
		r.ended = append(r.ended, nil)
	} else if len(r.ended[len(r.ended)-1]) >= endedChunk {
		r.ended = append(r.ended, make([]endedHold, 0, endedChunk))
	}
	last := &r.ended[len(r.ended)-1]
	*last = append(*last, endedHold{h, h.until})
}

// forgetOldest takes the first item off a room's list, and reports whether that has removed an id.
func (t *holdTable) forgetOldest(r *holdRoom) (removed bool) {
	item := r.ended[0][0]
	r.ended[0][0], r.ended[0] = endedHold{}, r.ended[0][1:]
	if len(r.ended[0]) == 0 {
		r.ended[0], r.ended = nil, r.ended[1:]
	}
	removed = item.hold.until == item.until && t.byID[item.hold.id] == item.hold
	if removed {
		t.remove(item.hold)
	}
	return removed
}

// makeRoom reports whether there is a place for another id under some rules.
func (t *holdTable) makeRoom(rules uint64) bool {
	if 2*len(t.byID) < t.places {
		return true
	}
	r, made := t.roomsByID[rules], 0
	for r != nil && r.count >= t.places-len(t.byID) && made < 2 { // two, so that it shrinks as others grow
		if len(r.ended) == 0 {
			return made > 0
		}
		if t.forgetOldest(r) {
			t.forgotten, made = t.forgotten+1, made+1
		}
	}
	return made > 0 || len(t.byID) < t.places
}

// forgetOld drops up to most ids whose time has passed. It returns when there will be more, or 0.
func (t *holdTable) forgetOld(now bucket.Micros, most int) (next bucket.Micros) {
	t.rooms = slices.DeleteFunc(t.rooms, func(r *holdRoom) bool {
		for ; most > 0 && len(r.ended) > 0 && r.ended[0][0].until <= now; most-- {
			t.forgetOldest(r)
		}
		if r.count == 0 {
			delete(t.roomsByID, r.rules)
		} else if len(r.ended) > 0 && (next == 0 || r.ended[0][0].until < next) {
			next = r.ended[0][0].until
		}
		return r.count == 0
	})
	return next
}

// mayHoldIn reports whether a rule may have holds in one more bucket.
func (t *holdTable) mayHoldIn(rule string) bool {
	return 4*t.allHeldBuckets < t.places || t.heldBuckets[rule] < t.places/2-t.allHeldBuckets
}

// countHeld notes that what a bucket holds has just changed by tokens.
func (t *holdTable) countHeld(en *entry, tokens bucket.Tokens) {
	change, rule := 1, en.Policy().Rule
	switch held := en.Held(); {
	case tokens < 0 && held == 0:
		change = -1
	case tokens <= 0 || held != tokens:
		return
	}
	t.allHeldBuckets += change
	t.heldBuckets[rule] += change
	if t.heldBuckets[rule] == 0 {
		delete(t.heldBuckets, rule)
	}
}
