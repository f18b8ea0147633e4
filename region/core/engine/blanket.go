package engine

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/wire"
)

// This file is the holder's side of a blanket lease, which covers a little of every bucket that its home has not recalled.
// So a quiet key that is far from its limit needs no ask, and its home hears afterwards. recall.go is the home's side.

const (
	// leastBlanketBurst keeps small buckets exact in their figures too.
	leastBlanketBurst = 100
	// spendingDelay is how long admissions gather before their homes are told.
	spendingDelay = 100 * bucket.Millisecond
	// trustSpan is how long after a home was last known to live an admission may have been made, and still be sent to it unasked.
	trustSpan = 150 * bucket.Millisecond
	// spendingBytes keep a message within a frame of the peers' transport.
	spendingBytes = 64 << 10
	// joinPause spaces the requests for leases that were refused or lost.
	joinPause = 250 * bucket.Millisecond
	// maxBarred bounds a shard's recalled buckets. A further one bars its whole rule.
	maxBarred = 4096
)

// blanketOf returns the part of a bucket that all of its blanket leases have together, or 0 if they do not cover it.
func blanketOf(policy *bucket.Policy) bucket.Tokens {
	if policy.Burst < leastBlanketBurst || policy.Strict || policy.Slots || policy.CountOnly || policy.Count == 0 {
		return 0
	}
	return policy.Burst / 4
}

// ruleSlot is shared by one rule in 256, which costs only asks.
func ruleSlot(policy *bucket.Policy) uint8 { return uint8(xxhash.Sum64String(policy.Rule)) }

// blankets are the leases that this agent holds. They may be read without a lock.
//
// Invariant: for each bucket, what was admitted and is not known to have reached its home is within this agent's part of the blanket.
type blankets struct {
	// lenders has the boot ids of the homes that have given one. It is replaced whole.
	lenders atomic.Pointer[map[int64]bool]
	// barredRules has the time until which each ruleSlot is recalled.
	barredRules [256]atomic.Int64
	// sendAt is 0 unless admissions wait to be sent. open counts the remotes that have unconfirmed ones.
	sendAt, open atomic.Int64
}

// blanketCovers reports whether a remote's claim may be admitted without a word with its home. Its shard is locked.
func (t *table) blanketCovers(a *attempt, p *part) bool {
	r, rb, policy, now := a.request, p.remote, p.claim.Policy, a.m.Mono
	lenders := t.blankets.lenders.Load()
	if lenders == nil || a.terms.lease || len(r.Tenancies)+len(r.Credits) > 0 || rb.unconfirmed+p.cost > t.ownBlanket(policy) {
		return false
	}
	quiet := rb.batch(now) == 0 && !rb.line.busy() && t.blankets.open.Load() < maxLeases
	cutOff := a.m.Attached && !policy.Regional && (!a.m.Heard || a.m.Outage())
	if !quiet || cutOff || !(*lenders)[rb.homeAmong(t.candidatesFor(policy))] {
		return false
	}
	if now < p.shard.barred[p.hash] || int64(now) < t.blankets.barredRules[ruleSlot(policy)].Load() || 2*rb.hint(now) >= policy.Burst.Milli() {
		return false
	}
	// A home recalls only the buckets that it has. Of those that other regions have spent it may have just a notice, as this agent has, unless that went into a row.
	n := p.shard.notices.find(rb.key)
	return (n == nil || now-n.heardAt >= n.FullIn) && p.shard.rows.find(rb.key) == nil
}

func (c *common) ownBlanket(policy *bucket.Policy) bucket.Tokens {
	return blanketOf(policy) / bucket.Tokens(max(len(c.homes.Load().all.list)-1, 1))
}

// spendBlanket notes an admission for its home. Once half of the agent's part is used, that is told at once.
func (t *table) spendBlanket(now bucket.Micros, rb *remote, cost bucket.Tokens) {
	if rb.unconfirmed == 0 {
		t.blankets.open.Add(1)
	}
	if len(rb.unsent) == 0 {
		rb.shard.unsent = append(rb.shard.unsent, rb)
	}
	rb.unsent, rb.unconfirmed = append(rb.unsent, admission{cost, now}), rb.unconfirmed+cost
	rb.pressing = 2*rb.unconfirmed > t.ownBlanket(rb.policy)
	t.sendLater(now)
}

func (t *table) sendLater(now bucket.Micros) {
	if at := now + spendingDelay; t.blankets.sendAt.Load() == 0 && t.blankets.sendAt.CompareAndSwap(0, int64(at)) {
		t.world.Wake(TaskTimers, at)
	}
}

type admission struct {
	cost bucket.Tokens
	at   bucket.Micros
}

// blanketOutcome adds the unconfirmed admissions to the home's last figures.
func (rb *remote) blanketOutcome(m home.Moment) bucket.Outcome {
	limit, used := &rb.policy.Limit, rb.hint(m.Mono)+rb.unconfirmed.Milli()
	outcome := bucket.Outcome{Remaining: max(0, (limit.Burst.Milli() - used).Floor()), Reset: limit.Period}
	switch limit.Algorithm {
	case bucket.FixedWindow:
		outcome.Reset = limit.WindowEnd(m.Wall()) - m.Wall()
	case bucket.TokenBucket:
		outcome.Reset = (&bucket.State{Used: used}).UntilFull(limit, 0)
	}
	return outcome
}

// A parcel is a Spending that is being filled, with the remotes that await its result.
type parcel struct {
	to      *peer
	message wire.Spending
	remotes []*remote
	bytes   int
}

// pack moves a remote's unsent admissions into a parcel. Its shard is locked.
func (p *parcel) pack(now bucket.Micros, rb *remote) {
	b := wire.BucketSpending{Key: rb.key, Policy: rb.policy, Admissions: make([]wire.Admission, len(rb.unsent))}
	for i, a := range rb.unsent {
		b.Admissions[i] = wire.Admission{Cost: a.cost, Age: min(max(now-a.at, 0), bucket.MaxWait)}
		rb.unsentDemand = max(0, rb.unsentDemand-a.cost)
	}
	if p.to.boot != rb.toldBy {
		b.Hint = rb.hint(now)
	}
	p.message.Buckets, p.remotes = append(p.message.Buckets, b), append(p.remotes, rb)
	p.bytes += len(rb.key) + len(rb.policy.Rule) + 128 + 16*len(rb.unsent)
	rb.unsent, rb.pressing = rb.unsent[:0], false
}

// sendAllSpending tells every home of all that is unsent. It takes each shard's lock, and so follows any admission that is under way.
func (ps *peers) sendAllSpending(now bucket.Micros) {
	ps.table.blankets.sendAt.Store(0)
	m, parcels := ps.moment(now), map[*peer]*parcel{}
	ps.table.eachShard(func(s *shard) {
		s.unsent = slices.DeleteFunc(s.unsent, func(rb *remote) (told bool) {
			to := ps.recipientOf(m, rb)
			if to == nil {
				return len(rb.unsent) == 0
			}
			if parcels[to] == nil {
				parcels[to] = &parcel{to: to}
			}
			parcels[to].pack(now, rb)
			if parcels[to].bytes > spendingBytes {
				ps.sendParcel(now, parcels[to])
				delete(parcels, to)
			}
			return true
		})
		if len(s.unsent) > 0 { // their homes may change meanwhile
			ps.table.sendLater(now)
		}
	})
	for _, p := range ps.list {
		if parcels[p] != nil {
			ps.sendParcel(now, parcels[p])
		}
	}
}

// sendSpending tells a remote's home of its unsent admissions, if there are any. Its shard is locked.
func (ps *peers) sendSpending(m home.Moment, rb *remote) {
	if to := ps.recipientOf(m, rb); to != nil {
		p := &parcel{to: to}
		p.pack(m.Mono, rb)
		ps.sendParcel(m.Mono, p)
	}
}

// recipientOf returns the home to which a remote may send admissions now, or nil. If they have
// moved to this agent, or to one of the first release, it charges them as it would an adjustment.
func (ps *peers) recipientOf(m home.Moment, rb *remote) *peer {
	if len(rb.unsent) == 0 {
		return nil
	}
	if to := ps.byBoot[rb.homeAmong(ps.candidatesFor(rb.policy))]; to != nil && to.holds {
		if rb.unsent[len(rb.unsent)-1].at-to.aliveAt <= trustSpan {
			return to
		}
		ps.probe(m.Mono, to)
		return nil
	}
	var sum bucket.Tokens
	for _, a := range rb.unsent {
		sum += a.cost
	}
	rb.unsent, rb.pressing = rb.unsent[:0], false
	ps.adjust(m, rb, sum)
	ps.table.confirm(rb, sum)
	return nil
}

// probe has a home show that it lives. Its host may have died unheard, and admissions that have not left can still go to the next home.
func (ps *peers) probe(now bucket.Micros, p *peer) {
	if now < p.probeAt {
		return
	}
	p.probeAt = now + stallAfter // by when it has stalled, or else the answer went with a connection
	serial := ps.await(now, p, 0, func(at bucket.Micros, _ *wire.Result) {
		p.probeAt = 0
		ps.sendAllSpending(at)
	})
	ps.world.SendPeer(p.boot, &wire.PeerMessage{Spending: &wire.Spending{Serial: serial}})
}

func (t *table) confirm(rb *remote, tokens bucket.Tokens) {
	rb.unconfirmed -= tokens
	if rb.unconfirmed == 0 {
		t.blankets.open.Add(-1)
	}
}

// sendParcel never sends one again, since its home may have had it. That loses no more than a home that dies does anyway.
func (ps *peers) sendParcel(now bucket.Micros, p *parcel) {
	p.message.Serial = ps.await(now, p.to, 0, func(at bucket.Micros, result *wire.Result) {
		if result != nil {
			ps.delays.note(at, at-now)
		}
		ps.setLender(p.to.boot, result != nil && result.Allowed)
		for i, rb := range p.remotes {
			sent := &p.message.Buckets[i]
			rb.shard.mu.Lock()
			for _, a := range sent.Admissions {
				ps.table.confirm(rb, a.Cost)
			}
			if result != nil && i < len(result.Outcomes) {
				rb.figures, rb.toldBy, rb.toldAt, rb.toldUnder = result.Outcomes[i], p.to.boot, at, sent.Policy
			}
			rb.shard.mu.Unlock()
		}
	})
	ps.world.SendPeer(p.to.boot, &wire.PeerMessage{Spending: &p.message})
}

func (ps *peers) lends(boot int64) bool {
	lenders := ps.table.blankets.lenders.Load()
	return lenders != nil && (*lenders)[boot]
}

func (ps *peers) setLender(boot int64, lends bool) {
	lends = lends && !ps.leaving
	if lends == ps.lends(boot) {
		return
	}
	lenders := map[int64]bool{}
	if before := ps.table.blankets.lenders.Load(); before != nil {
		maps.Copy(lenders, *before)
	}
	lenders[boot] = true
	if !lends {
		delete(lenders, boot)
	}
	ps.table.blankets.lenders.Store(&lenders)
}

// join asks for the leases that are lacking, once a request has had to do without one.
func (ps *peers) join(now bucket.Micros, asked *peer, policy *bucket.Policy) {
	if now < ps.joinAt || ps.leaving || !asked.holds || ps.ownBlanket(policy) == 0 || ps.lends(asked.boot) {
		return
	}
	ps.joinAt = now + joinPause
	for _, p := range ps.list {
		if p.holds && !p.left && !p.suspect && !ps.lends(p.boot) {
			ps.sendParcel(now, &parcel{to: p, message: wire.Spending{Join: true}})
		}
	}
}

// hearRecall bars buckets from the leases. That outlasts their home, as they stay low wherever they move.
func (ps *peers) hearRecall(now bucket.Micros, from int64, recall *wire.Recall) {
	if recall.Revoke {
		ps.setLender(from, false)
	}
	for _, b := range recall.Buckets {
		ps.table.bar(b, now+b.For)
	}
	if recall.Serial != 0 {
		if p := ps.byBoot[from]; p != nil { // it must have them ahead of the answer
			p.aliveAt = now
		}
		ps.sendAllSpending(now)
		ps.world.SendPeer(from, &wire.PeerMessage{Result: &wire.Result{Serial: recall.Serial}})
	}
}

func (t *table) bar(b wire.Recalled, until bucket.Micros) {
	s := t.shardOf(b.Hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	if before, known := s.barred[b.Hash]; b.Hash != 0 && (known || len(s.barred) < maxBarred) {
		s.barred[b.Hash] = max(before, until)
		return
	}
	rule := &t.blankets.barredRules[b.Rule]
	rule.Store(max(rule.Load(), int64(until)))
}

// endBlankets gives up the leases, and revokes those that were given.
func (ps *peers) endBlankets(now bucket.Micros) {
	ps.table.blankets.lenders.Store(nil)
	ps.sendAllSpending(now)
	for _, p := range slices.Clone(ps.list) {
		ps.revoke(now, p)
	}
}
