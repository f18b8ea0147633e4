package engine

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/wire"
)

// recallsPerMessage keep one within a frame of the peers' transport.
const recallsPerMessage = 4096

// A lender gives blanket leases, and runs one round of recalls at a time. Engine.mu guards it.
type lender struct {
	// surveying runs while the table is first searched for low buckets. No lease is given before it is surveyed.
	surveying timer
	survey    cursor
	surveyed  bool
	// round is the one under way or else the last, and awaited are the holders that have yet to answer it.
	round    int64
	awaited  []*peer
	patience timer
	// line has the requests that wait for a round.
	line line
}

// hearSpending charges what a holder has admitted, and gives it the lease if it asks.
func (ps *peers) hearSpending(m home.Moment, from int64, spending *wire.Spending) {
	p := ps.byBoot[from]
	if spending.Join && p != nil {
		ps.lend(m.Mono, p)
	}
	result := &wire.Result{Serial: spending.Serial, Allowed: p != nil && p.holdsBlanket, Outcomes: make([]bucket.Outcome, len(spending.Buckets))}
	for i := range spending.Buckets {
		result.Outcomes[i] = ps.table.charge(m, &spending.Buckets[i])
	}
	ps.world.SendPeer(from, &wire.PeerMessage{Result: result})
}

// charge books a holder's admissions. If their rule has no room, that is in its overflow bucket, and the holders must ask from then on.
func (t *table) charge(m home.Moment, b *wire.BucketSpending) (figures bucket.Outcome) {
	policy, hint, resetAt, done := t.policies.share(b.Policy), b.Hint, t.lastReset(b.Key), false
	spend := func(en *entry) {
		if !en.Policy().Strict { // a holder that is late to a change of mode does not undo it
			en.Advance(m, policy)
		}
		en.Hint(m, hint)
		en.DoubtFullBefore(t.shards[en.shard].evictedFullFrom)
		for _, a := range b.Admissions {
			en.Want(m, a.Cost, a.Cost)
			if m.Wall()-a.Age >= resetAt {
				en.SpendEarlier(m, a.Age, a.Cost)
			}
		}
		t.markServed(en)
		figures, done = en.Outcome(m, 0, en.promised, bucket.ReasonNone), true
	}
	t.lockAndChange(m, b.Key, policy, false, spend)
	if !done {
		t.counters.overflows.Add(1)
		t.recallRule(m.Mono, ruleSlot(policy), m.Mono+fullRecall)
		hint = 0
		t.lockAndChange(m, text(policy.AppendOverflowKey(nil)), policy, true, spend)
	}
	return figures
}

// lend gives a peer the lease, less all that is recalled, unless it is too early or too late.
func (ps *peers) lend(now bucket.Micros, p *peer) {
	rc := &ps.table.recalls
	if ps.table.restoration.Load() != nil { // a survey would miss what is yet to be restored
		return
	}
	if !rc.watching.Swap(true) {
		ps.continueSurvey(now)
	}
	if !ps.lender.surveyed || ps.leaving || p.left || p.holdsBlanket {
		return
	}
	p.holdsBlanket = true
	rc.holders.Add(1)
	for some := range slices.Chunk(ps.table.allRecalled(now), recallsPerMessage) {
		ps.world.SendPeer(p.boot, &wire.PeerMessage{Recall: &wire.Recall{Buckets: some}})
	}
}

// continueSurvey only visits the rows, since every visit notes a low one.
func (ps *peers) continueSurvey(now bucket.Micros) {
	l, t, m := &ps.lender, ps.table, ps.moment(now)
	l.surveyed = walk(t, &l.survey, rebalanceStep, rowsOf, func(r *row) {
		if blanketOf(r.currentPolicy()) > 0 {
			t.visit(m, r, func(*entry) {})
		}
	})
	if !l.surveyed {
		ps.agenda.start(&l.surveying, now+rebalancePause, ps.continueSurvey)
	}
}

// revoke ends a peer's lease, if it has one, and waits no longer for its answer to a round.
func (ps *peers) revoke(now bucket.Micros, p *peer) {
	if !p.holdsBlanket {
		return
	}
	p.holdsBlanket = false
	ps.table.recalls.holders.Add(-1)
	if ps.byBoot[p.boot] == p && !p.left && !p.stalled {
		// Should this be lost, the result of its next Spending tells it.
		recall := &wire.Recall{Revoke: true, Serial: ps.await(now, p, 0, func(bucket.Micros, *wire.Result) {})}
		ps.world.SendPeer(p.boot, &wire.PeerMessage{Recall: recall})
	}
	ps.noteAnswer(p)
}

// tendBlankets sends the admissions and the recalls that are due.
func (ps *peers) tendBlankets(now bucket.Micros) {
	switch at := bucket.Micros(ps.table.blankets.sendAt.Load()); {
	case at == 0:
	case now >= at:
		ps.sendAllSpending(now)
	default:
		ps.world.Wake(TaskTimers, at)
	}
	if ps.table.recalls.due.Load() && len(ps.lender.awaited) == 0 {
		ps.startRound(now)
	}
}

func (ps *peers) startRound(now bucket.Micros) {
	l := &ps.lender
	round, buckets := ps.table.recalls.takeRound()
	l.round = round
	for _, p := range ps.list {
		if !p.holdsBlanket {
			continue
		}
		l.awaited = append(l.awaited, p)
		rest := buckets
		for ; len(rest) > recallsPerMessage; rest = rest[recallsPerMessage:] {
			ps.world.SendPeer(p.boot, &wire.PeerMessage{Recall: &wire.Recall{Buckets: rest[:recallsPerMessage]}})
		}
		serial := ps.await(now, p, 0, func(at bucket.Micros, result *wire.Result) {
			switch {
			case result == nil:
				ps.revoke(at, p)
			case l.round == round:
				ps.delays.note(at, at-now)
				ps.noteAnswer(p)
			}
		})
		ps.world.SendPeer(p.boot, &wire.PeerMessage{Recall: &wire.Recall{Serial: serial, Buckets: rest}})
	}
	// Each half is timed afresh, so a pause of this process is not blamed on the holders.
	ps.agenda.start(&l.patience, now+ps.timeout()/2, func(now bucket.Micros) {
		ps.agenda.start(&l.patience, now+ps.timeout()/2, func(now bucket.Micros) {
			for _, p := range slices.Clone(l.awaited) {
				ps.revoke(now, p)
			}
		})
	})
	ps.noteAnswer(nil)
}

// noteAnswer ends the round once no holder is awaited.
func (ps *peers) noteAnswer(from *peer) {
	l := &ps.lender
	l.awaited = slices.DeleteFunc(l.awaited, func(p *peer) bool { return p == from })
	if len(l.awaited) == 0 {
		ps.agenda.stop(&l.patience)
		ps.table.recalls.answered.Store(l.round)
		ps.agenda.addLine(&l.line)
	}
}

// hearAdjustment makes a peer's forced charge or refund. A refund that may be of what another holder has yet to tell waits for that.
func (e *Engine) hearAdjustment(m home.Moment, from int64, a *wire.Adjustment) {
	early := false
	e.table.lockAndChange(m, a.Key, a.Policy, true, func(en *entry) {
		early = a.Delta < 0 && e.table.needsRecall(m, en, a.Delta, 0)
		if !early {
			e.table.adjust(m, en, a.Delta)
		}
	})
	if early {
		r := &bucket.Request{Claims: []bucket.Claim{{Key: []byte(a.Key), Policy: e.table.policies.share(a.Policy), Cost: a.Delta}}}
		e.decideOrWait(m.Mono, r, terms{least: 1, peer: from}, func(bucket.Micros) {})
	}
}
