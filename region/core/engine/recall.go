package engine

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/wire"
)

// This file is how a home notices that a bucket must come out of its blanket leases. lender.go tells the holders.

const (
	// A recall is renewed while it has recallMargin to run, and then for at least recallExtra more.
	recallMargin, recallExtra = bucket.Second, 2 * bucket.Second
	// maxRecalled bounds a shard's recalls. At the bound, the rule that has the most is recalled whole.
	maxRecalled = 256
	// fullRecall is how long a rule is recalled for once it has no room in the table.
	fullRecall = 10 * bucket.Second
)

// recalls are what a home has taken out of its blanket leases. Their lock comes after a shard's.
//
// Invariant: the home keeps a bucket's blanket back until every holder has answered its recall, or has been given
// up on. A holder times a recall from its arrival, so it outlasts the home's, which lasts until the bucket is full again.
type recalls struct {
	// watching means that low buckets are being recalled, and holders counts the peers that have a lease.
	watching atomic.Bool
	holders  atomic.Int64
	// Recalls go out in numbered rounds. answered is the last that is over, and due means that the next has some.
	answered atomic.Int64
	due      atomic.Bool
	// rules is by ruleSlot. It is written under mu.
	rules [256]struct{ until, round atomic.Int64 }

	mu    sync.Mutex
	sent  int64
	queue []wire.Recalled
}

// A recall lasts until a time, and has been in force since a round.
type recall struct {
	until bucket.Micros
	round int64
	rule  uint8
}

// noteLow recalls an entry that is over half spent, or of which this region has little left. Its shard is locked.
func (t *table) noteLow(m home.Moment, en *entry) {
	if !t.recalls.watching.Load() {
		return
	}
	switch blanket := blanketOf(en.Policy()); {
	case blanket == 0:
	case !en.OverHalfLeft():
		figures := en.Outcome(m, 0, 0, bucket.ReasonNone)
		if figures.Held > 0 {
			figures.Reset += bucket.MaxTTL
		}
		t.recall(m.Mono, en, figures.Reset)
	case en.Left(m) < blanket+blanket/4:
		t.recall(m.Mono, en, 0)
	}
}

// keptBack returns what an entry cannot give, since other agents may be spending it.
func (t *table) keptBack(now bucket.Micros, en *entry) bucket.Tokens {
	rc, blanket := &t.recalls, blanketOf(en.Policy())
	if blanket == 0 || rc.holders.Load() == 0 {
		return 0
	}
	own, rule, answered := t.shards[en.shard].recalled[xxhash.Sum64String(en.key())], &rc.rules[ruleSlot(en.Policy())], rc.answered.Load()
	if now < own.until && own.round <= answered || int64(now) < rule.until.Load() && rule.round.Load() <= answered {
		return 0
	}
	return blanket
}

// awaitsRecall reports whether a claim that has room must first wait for the holders' admissions. It does if it needs what is
// kept back, or refunds more than is known to be spent.
func (t *table) awaitsRecall(a *attempt, p *part) bool {
	if t.recalls.holders.Load() == 0 || p.cost == 0 || p.cost > 0 && a.request.Force || a.waiter != nil && a.waiter.final != bucket.ReasonNone {
		return false
	}
	return t.needsRecall(a.m, p.entry, p.cost, p.ahead+max(p.cost, times(p.claim.Cost, a.terms.firm)))
}

func (t *table) needsRecall(m home.Moment, en *entry, cost, taken bucket.Tokens) bool {
	blanket := blanketOf(en.Policy())
	if blanket == 0 || cost > 0 && en.Left(m)-taken >= blanket || cost < 0 && en.HasUsed(-cost) || t.keptBack(m.Mono, en) == 0 {
		return false
	}
	t.recall(m.Mono, en, 0)
	return true
}

// recall sees to it that an entry is recalled for a span. Its shard is locked.
func (t *table) recall(now bucket.Micros, en *entry, span bucket.Micros) {
	s, hash, rule := &t.shards[en.shard], xxhash.Sum64String(en.key()), ruleSlot(en.Policy())
	before, known := s.recalled[hash]
	needed := now + min(span, bucket.MaxWait/2) + recallMargin
	if before.until >= needed || t.recalls.rules[rule].until.Load() >= int64(needed) {
		return
	}
	until := needed + recallExtra
	if en.Policy().Algorithm != bucket.FixedWindow { // its span grows as it is spent
		until += (needed - now) / 4
	}
	if !known && len(s.recalled) >= maxRecalled {
		t.shedRecalls(now, s)
	}
	round := t.queueRecall(now, wire.Recalled{Hash: hash, Rule: rule, For: until - now})
	if now < before.until {
		round = before.round
	}
	s.recalled[hash] = recall{until, round, rule}
}

// shedRecalls makes room among a locked shard's recalls.
func (t *table) shedRecalls(now bucket.Micros, s *shard) {
	t.forgetRecalls(now, s)
	if len(s.recalled) < maxRecalled*3/4 {
		return
	}
	var counts [256]int
	var ends [256]bucket.Micros
	for _, r := range s.recalled {
		counts[r.rule], ends[r.rule] = counts[r.rule]+1, max(ends[r.rule], r.until)
	}
	largest := slices.Index(counts[:], slices.Max(counts[:]))
	t.recallRule(now, uint8(largest), ends[largest])
	t.forgetRecalls(now, s)
}

// recallRule recalls every bucket of a ruleSlot.
func (t *table) recallRule(now bucket.Micros, slot uint8, until bucket.Micros) {
	rc := &t.recalls
	rule := &rc.rules[slot]
	if rule.until.Load() >= int64(until) {
		return
	}
	until += recallExtra
	round := t.queueRecall(now, wire.Recalled{Rule: slot, For: until - now})
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if int64(now) >= rule.until.Load() {
		rule.round.Store(round)
	}
	rule.until.Store(max(rule.until.Load(), int64(until)))
}

// queueRecall returns the round in which a recall will go.
func (t *table) queueRecall(now bucket.Micros, b wire.Recalled) (round int64) {
	rc := &t.recalls
	t.counters.recalls.Add(1)
	rc.mu.Lock()
	defer rc.mu.Unlock()
	rc.queue = append(rc.queue, b)
	if !rc.due.Swap(true) {
		t.world.Wake(TaskTimers, now)
	}
	return rc.sent + 1
}

// takeRound returns the next round's number and its recalls.
func (rc *recalls) takeRound() (round int64, buckets []wire.Recalled) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	rc.due.Store(false)
	rc.sent++
	buckets, rc.queue = rc.queue, nil
	return rc.sent, buckets
}

// forgetRecalls drops a locked shard's recalls, made and heard, that are over or that their rule's covers.
func (t *table) forgetRecalls(now bucket.Micros, s *shard) {
	maps.DeleteFunc(s.recalled, func(_ uint64, r recall) bool {
		return r.until <= max(now, bucket.Micros(t.recalls.rules[r.rule].until.Load()))
	})
	maps.DeleteFunc(s.barred, func(_ uint64, until bucket.Micros) bool { return until <= now })
}

// allRecalled lists the recalls that are in force, for a new holder.
func (t *table) allRecalled(now bucket.Micros) (all []wire.Recalled) {
	t.eachShard(func(s *shard) {
		for hash, r := range s.recalled {
			all = append(all, wire.Recalled{Hash: hash, Rule: r.rule, For: r.until - now})
		}
	})
	for slot := range t.recalls.rules {
		all = append(all, wire.Recalled{Rule: uint8(slot), For: bucket.Micros(t.recalls.rules[slot].until.Load()) - now})
	}
	all = slices.DeleteFunc(all, func(b wire.Recalled) bool { return b.For <= 0 })
	slices.SortStableFunc(all, func(a, b wire.Recalled) int { return cmp.Compare(a.Hash, b.Hash) })
	return all
}
