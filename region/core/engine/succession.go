package engine

import (
	"maps"
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/wire"
)

// successorTimeout replaces PeerTimeout in an engine that has retired. Failing over from its
// successor would mean deciding from buckets that are out of date.
const successorTimeout = 2 * bucket.Second

// TrackChanges turns Config.Journal on or off. With it the engine follows
// its changes, and calls no report final that an entry which it gave out could repeat.
func (e *Engine) TrackChanges(on bool) {
	e.mu.Lock()
	e.holds.tracking = on
	e.mu.Unlock()
	e.reporter.mu.Lock()
	defer e.reporter.mu.Unlock()
	all := ^uint64(0) >> (maxShards - len(e.table.shards))
	e.table.lockShards(all)
	defer e.table.unlockShards(all)
	e.config.Journal = on
}

// A Retirement is an engine's time as a mere peer of the engine that replaces it on its host.
//
// Invariant: each bucket has one home throughout. The successor has all that was spent here before
// it hears the first ask, and keeps back what is out in this engine's leases until they have ended.
type Retirement struct {
	engine      *Engine
	successor   *peer
	peerTimeout bucket.Micros
	// leased has the rows that still have leases out, as the successor was last told.
	leased map[*row]leasedRow
}

type leasedRow struct{ reserved, spent bucket.Tokens }

// A HoldFunc is told how much of a bucket is out in leases, and what those have spent since it was last told.
type HoldFunc func(key string, policy *bucket.Policy, reserved, spent bucket.Tokens)

// Retire makes the agent with this boot id the home of all that was homed here. Before it returns, and before
// any message to that agent, it gives last the final Changes, and hold the buckets with leases. Neither may block.
// The caller must from now on keep asks and pings from the engine, and drop the Leaving that it may send.
func (e *Engine) Retire(now bucket.Micros, successor int64, last func([]wire.JournalEntry), hold HoldFunc) *Retirement {
	ps := &e.peers
	r := &Retirement{engine: e, leased: map[*row]leasedRow{}}
	// With this agent's name it wins the same keys, and as one that departs it is sent no handovers.
	r.successor = &peer{candidate: candidateOf(Member{Name: e.config.Self.Name, Boot: successor}), asks: map[int64]*ask{}, departing: true, holds: true}
	e.turn(now, func() {
		ps.list, ps.byBoot[successor], ps.leaving = append(ps.list, r.successor), r.successor, true
		r.peerTimeout, e.config.PeerTimeout = e.config.PeerTimeout, successorTimeout
		e.moves.retired = true
		ps.electHomes()
		// This takes each shard's lock, and so comes after any decision under the former homes.
		last(e.appendHolds(e.bucketChanges(now), now, e.holds.takeUnsaved(), true))
		for _, l := range e.leases.open {
			for _, p := range l.parts {
				if p.entry != nil {
					p.shard.mu.Lock()
					r.leased[p.entry.row] = leasedRow{spent: p.entry.Spent()}
					p.shard.mu.Unlock()
				}
			}
		}
		r.Holds(now, hold)
		ps.endBlankets(now)
	})
	return r
}

// Holds tells of the buckets whose leases have changed. Calls must not overlap.
func (r *Retirement) Holds(now bucket.Micros, hold HoldFunc) {
	for leased, told := range r.leased {
		r.engine.table.lockAndVisit(r.engine.moment(now), leased, func(en *entry) {
			current := leasedRow{en.Reserved(), en.Spent()}
			if current != told {
				hold(en.key(), en.Policy(), min(current.reserved, bucket.MaxTokens), min(current.spent-told.spent, bucket.MaxTokens))
			}
			r.leased[leased] = current
			if current.reserved == 0 {
				delete(r.leased, leased)
			}
		})
	}
}

// Cancel makes the engine a home again, as its successor has failed.
func (r *Retirement) Cancel(now bucket.Micros) {
	e, ps := r.engine, &r.engine.peers
	e.turn(now, func() {
		ps.list = slices.DeleteFunc(ps.list, func(p *peer) bool { return p == r.successor })
		delete(ps.byBoot, r.successor.boot)
		ps.leaving, e.config.PeerTimeout = false, r.peerTimeout
		ps.abandon(r.successor)
		ps.electHomes()
		e.moves.retired = false
		ps.endCalls(now, r.successor)
		e.expireDue(now)
	})
}

// An Inheritance is the successor's side of a [Retirement]. Its calls must not overlap.
type Inheritance struct {
	engine *Engine
	// spent is the last total of the strict accounts that are in use, and held what is kept back for leases.
	spent map[wire.AccountID]bucket.Tokens
	held  map[string]heldTokens
}

type heldTokens struct {
	policy      *bucket.Policy
	tokens      bucket.Tokens
	reservation home.Reservation
}

// Inherit begins to take in the buckets of an engine that is still serving.
func (e *Engine) Inherit() *Inheritance {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.jobs.paused = true
	return &Inheritance{e, map[wire.AccountID]bucket.Tokens{}, map[string]heldTokens{}}
}

// Take replaces a bucket by its latest state. It is only for an engine that has yet to decide anything.
// What a strict bucket has spent meanwhile counts as demand, so that it has a lease by the time that it serves.
func (in *Inheritance) Take(now bucket.Micros, saved *wire.JournalEntry) {
	if saved.Hold != nil {
		in.engine.turn(now, func() { in.engine.inheritHold(now, saved.Hold, true) })
		return
	}
	m, snapshot := in.engine.moment(now), &saved.Snapshot
	var demand bucket.Tokens
	if before, known := in.spent[saved.Account]; snapshot.Policy.Strict && (known || saved.Totals.Used != saved.Acked.Used) {
		if !known {
			before = saved.Acked.Used
		}
		demand, in.spent[saved.Account] = saved.Totals.Used-before, saved.Totals.Used
	}
	t := &in.engine.table
	t.lockAndChange(m, snapshot.Key, snapshot.Policy, false, func(en *entry) {
		en.Advance(m, t.policies.share(snapshot.Policy))
		en.Inherit(m, snapshot, max(0, m.Wall()-snapshot.At))
		en.set(served, snapshot.Own.Used > snapshot.Hinted)
		t.shards[en.shard].needSweep()
		if demand > 0 {
			en.Want(m, min(demand, bucket.MaxTokens), 0)
		}
	})
}

// Hold takes what a [HoldFunc] was told.
func (in *Inheritance) Hold(now bucket.Micros, key string, policy *bucket.Policy, reserved, spent bucket.Tokens) {
	m := in.engine.moment(now)
	in.engine.table.lockAndChange(m, key, policy, true, func(en *entry) {
		en.Settle(m, in.held[key].reservation, 0)
		delete(in.held, key)
		en.Witness(m, spent)
		if reserved > 0 && (!policy.Strict || !en.Global(m)) { // otherwise the ledger has set them apart
			in.held[key] = heldTokens{policy, reserved, en.Reserve(m, reserved)}
		}
	})
}

// Commit makes the holds this engine's own, once the predecessor can no longer take them back.
func (in *Inheritance) Commit(now bucket.Micros) {
	e := in.engine
	e.turn(now, func() {
		deferred := e.jobs.deferred
		e.jobs.paused, e.jobs.deferred = false, nil
		for _, work := range deferred {
			work(now)
		}
		e.expireDue(now)
	})
}

// End counts in full the leases whose end will never be told.
func (in *Inheritance) End(now bucket.Micros) {
	for _, key := range slices.Sorted(maps.Keys(in.held)) {
		in.Hold(now, key, in.held[key].policy, 0, in.held[key].tokens)
	}
	clear(in.spent)
}

// Adopt reports the usage that the predecessor could not, as Restore does, but leaves the buckets alone. The caller is to
// call ended after wait, when none of the predecessor's batches can still arrive. The ledger may then drop its accounts.
func (in *Inheritance) Adopt(now bucket.Micros, entries []wire.JournalEntry) (ended func(), wait bucket.Micros) {
	e := in.engine
	var runs earlierRuns
	for i := range entries {
		runs.note(int64(i), &entries[i])
	}
	runs.adoptOwing(e.moment(now), &e.table, entryList{entries: entries})
	return func() { e.reporter.inherit(runs.unfinished) }, endedAfter
}
