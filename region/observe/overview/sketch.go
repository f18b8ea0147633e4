package overview

import (
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/bucket"
)

const (
	sketchSets = 256
	sketchWays = 8
	// maxKeyBytes of a key are kept. A longer key ends in its hash.
	maxKeyBytes = 158
)

// A keptKey is a bucket's key in fixed memory.
type keptKey struct {
	length uint16
	text   [maxKeyBytes]byte
}

// cutMark ends what was kept of a long key. No key has a brace of its own.
const cutMark = "{"

func (k *keptKey) name(hash uint64) string {
	if k.length > maxKeyBytes {
		return fmt.Sprintf("%s%s%x", k.text[:], cutMark, hash)
	}
	return string(k.text[:k.length])
}

// A sketch finds heavy keys in fixed memory. A key's hash picks a set, and each set is a
// Space-Saving summary: a new key takes the place, and the rank, of the lowest.
//
// Invariant: a key with more than 1/sketchWays of its set's weight is in the set.
type sketch struct {
	sets [sketchSets]sketchSet
	keys [sketchSets][sketchWays]keptKey
}

type sketchSet struct {
	hashes [sketchWays]uint64
	// ranks include what a key inherited, and counts only what it has had since it came.
	ranks, counts [sketchWays]int64
	reasons       [sketchWays]bucket.Reason
}

// add counts n requests, which as a sample stand for scale times as many.
func (s *sketch) add(key []byte, n, scale int64, reason bucket.Reason) {
	hash := xxhash.Sum64(key)
	set, lowest := &s.sets[hash%sketchSets], 0
	for way := range sketchWays {
		if set.hashes[way] == hash {
			set.ranks[way] += n * scale
			set.counts[way] += n * scale
			set.reasons[way] = reason
			return
		}
		if set.ranks[way] < set.ranks[lowest] {
			lowest = way
		}
	}
	// A first sample is not scaled, or each key that was merely lucky would look heavy.
	set.hashes[lowest], set.counts[lowest], set.reasons[lowest] = hash, n, reason
	set.ranks[lowest] += n * scale
	kept := &s.keys[hash%sketchSets][lowest]
	kept.length = uint16(len(key))
	copy(kept.text[:], key)
}

// appendTo appends the sketch's keys. Those with a reason were denied.
func (s *sketch) appendTo(all []hitter) []hitter {
	for i := range s.sets {
		set := &s.sets[i]
		for way, count := range set.counts {
			if count == 0 {
				continue
			}
			h := hitter{Key: s.keys[i][way].name(set.hashes[way]), Offered: count, Reason: set.reasons[way]}
			if h.Reason != bucket.ReasonNone {
				h.Denied = count
			}
			all = append(all, h)
		}
	}
	return all
}

func (s *sketch) reset() { clear(s.sets[:]) }
