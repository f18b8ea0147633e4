package engine

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/wire"
)

// This file is a bucket's home's side of a hold. It takes the steps that the id's home asks for, whoever it thinks that the bucket's home is.
// Throughout, h is what is known of the id here, and may be nil.

// takeStep takes a step for a job, and then calls then. done is false if the step should be asked of the buckets' new home.
func (e *Engine) takeStep(now bucket.Micros, j *job, step wire.Step, r *bucket.Request, then stepDone) {
	var h *hold
	if r.Call.Op != bucket.OpCheck || step >= wire.End {
		h = e.holds.find(now, r.Call.ID)
	}
	switch step {
	case wire.End:
		e.endHere(now, h, r)
	case wire.Expire:
		e.expireHere(now, h, r)
	case wire.Drop:
		e.dropHere(now, h, r)
	case wire.Spend:
		e.spendHere(now, h, r)
	default:
		e.takeHere(now, j, h, step, r, then)
		return
	}
	then(now, true)
}

func (e *Engine) takeHere(now bucket.Micros, j *job, h *hold, step wire.Step, r *bucket.Request, then stepDone) {
	switch {
	case h.ended():
		r.Allowed, r.Call.Conflict = false, true
	case step != wire.Keep && r.Call.Op == bucket.OpHold && h == nil && !e.holds.makeRoom(rulesOf(r.Claims)):
		refuse(r, bucket.ReasonCapacity)
	default:
		if step == wire.Keep {
			h = e.adoptParts(now, h, r)
		} else if step == wire.Take && slices.ContainsFunc(r.Claims, func(c bucket.Claim) bool { return h.keeps(c.Key) }) {
			h.marks |= holdShared
		}
		e.awaitRoom(now, j, r, h, then)
		return
	}
	then(now, true)
}

// refuse denies a request in the name of its first claim that has a say.
func refuse(r *bucket.Request, reason bucket.Reason) {
	i := slices.IndexFunc(r.Claims, func(c bucket.Claim) bool { return c.Role == bucket.Required })
	r.Allowed = i < 0
	if !r.Allowed {
		r.Claims[i].Outcome = bucket.Outcome{Reason: reason, RetryAfter: bucket.Second, Reset: bucket.Second}
	}
}

// adoptParts sets apart what an open hold lacks here, whether or not there is room.
func (e *Engine) adoptParts(now bucket.Micros, h *hold, r *bucket.Request) *hold {
	m := e.moment(now)
	for i := range r.Claims {
		claim := &r.Claims[i]
		e.table.lockAndChange(m, text(claim.Key), claim.Policy, true, func(en *entry) {
			claim.Policy = en.Policy() // the hold's own may be an hour old
			if tokens := min(claim.Cost, bucket.MaxTokens); tokens > 0 && !h.keeps(claim.Key) {
				en.Adopt(m, tokens, now+r.Call.TTL+r.Call.Grace)
				h = e.keep(now, h, r, en, tokens)
			}
		})
	}
	return h
}

// holdPart sets apart an admitted claim's tokens, or prolongs them. Its shard is locked.
func (e *Engine) holdPart(a *attempt, p *part) {
	r, w := a.request, a.waiter
	if p.cost == 0 && !p.kept || w.terms.hold.ended() {
		return
	}
	p.entry.Hold(a.m, p.cost, a.m.Mono+r.Call.TTL+r.Call.Grace)
	h := e.keep(a.m.Mono, w.terms.hold, r, p.entry, p.cost)
	w.terms.hold = h
	if h.homed() && w.terms.foreign && h.promised > h.until { // another agent answers for the id too
		e.setDeadline(h, h.promised)
	}
	e.table.enqueue(a.m, p.entry)
}

// keep records tokens that were just set apart in an entry, if any, and prolongs the hold unless its deadline is this agent's to set.
func (e *Engine) keep(now bucket.Micros, h *hold, r *bucket.Request, en *entry, tokens bucket.Tokens) *hold {
	t := &e.holds
	if h == nil {
		h = t.add(r.Call.ID, rulesOf(r.Claims))
		h.parts, t.spareParts = slices.Grow(t.spareParts, len(r.Claims)), nil
	}
	if tokens > 0 {
		h.setPart(holdPart{en.key(), en.row, tokens, e.peers.seed})
		t.countHeld(en, tokens)
		e.table.markServed(en)
		t.save(h)
	}
	if h.marks&holdShared == 0 {
		h.promised = 0
	}
	h.promised, h.marks = max(h.promised, now+r.Call.TTL), h.marks&^holdLetGo
	if until := h.promised + r.Call.Grace; !h.homed() && h.until != until {
		e.setDeadline(h, until)
	}
	return h
}

// endHere frees all that an id has here, and charges the request's claims. Their outcomes' Held is what it had.
func (e *Engine) endHere(now bucket.Micros, h *hold, r *bucket.Request) {
	m := e.moment(now)
	for i := range r.Claims {
		claim := &r.Claims[i]
		if p := h.part(claim.Key); p != nil && p.here() && claim.Cost >= 0 {
			e.free(m, p, claim)
		} else if claim.Cost != 0 || r.Call.Op == bucket.OpAdjust {
			e.forceClaim(m, claim)
			claim.Outcome.Held = 0
		}
	}
	r.Allowed = true
	e.freeParts(m, h, func(*holdPart) bool { return true })
}

func (e *Engine) expireHere(now bucket.Micros, h *hold, r *bucket.Request) {
	if h == nil || h.ended() || !h.homed() && h.promised <= now {
		e.endHere(now, h, r)
	} else {
		e.letGo(h)
	}
}

func (e *Engine) letGo(h *hold) {
	if !h.homed() {
		h.marks |= holdLetGo
		e.setDeadline(h, h.promised)
	}
}

func (e *Engine) dropHere(now bucket.Micros, h *hold, r *bucket.Request) {
	if h != nil && h.marks&holdShared != 0 {
		e.letGo(h)
		return
	}
	e.freeParts(e.moment(now), h, func(p *holdPart) bool { return isClaimed(r, p) })
}

// freeParts frees and removes some of the parts that a hold, which may be nil, keeps here.
func (e *Engine) freeParts(m home.Moment, h *hold, chosen func(*holdPart) bool) {
	if h == nil {
		return
	}
	left := h.parts[:0]
	for i := range h.parts {
		if p := &h.parts[i]; p.here() && chosen(p) {
			e.free(m, p, nil)
		} else {
			left = append(left, *p)
		}
	}
	clear(h.parts[len(left):])
	h.parts = left
	e.holds.save(h)
	if !h.homed() && len(left) == 0 {
		e.holds.remove(h)
	}
}

// free gives a part's tokens back, unless that is done, and in the same step charges a claim, which may be nil.
func (e *Engine) free(m home.Moment, p *holdPart, claim *bucket.Claim) {
	if p.tokens == 0 {
		return
	}
	t := &e.table
	t.lockAndVisit(m, p.row, func(en *entry) {
		var cost bucket.Tokens
		if claim != nil {
			cost, claim.Outcome.Held = min(claim.Cost, bucket.MaxTokens), p.tokens
			t.save(en)
		}
		en.Unhold(m, p.tokens, cost)
		e.holds.countHeld(en, -p.tokens)
		t.markServed(en)
		t.enqueue(m, en)
		if en.line.busy() {
			e.agenda.addLine(en.line)
			if en.Policy().Strict && en.Global(m) {
				t.reportSoon(m.Mono, en)
			}
		}
	})
	p.tokens = 0
}

// forceClaim charges or refunds a claim whatever is left. If its rule has no room, that is in the overflow bucket.
func (e *Engine) forceClaim(m home.Moment, claim *bucket.Claim) {
	t, done := &e.table, false
	adjust := func(en *entry) {
		en.Advance(m, claim.Policy)
		t.adjust(m, en, claim.Cost)
		claim.Outcome, done = en.Outcome(m, 0, en.promised, bucket.ReasonNone), true
		e.agenda.addLine(en.line)
	}
	t.lockAndChange(m, text(claim.Key), claim.Policy, false, adjust)
	if !done {
		e.counters.overflows.Add(1)
		t.lockAndChange(m, text(claim.Policy.AppendOverflowKey(nil)), claim.Policy, true, adjust)
	}
}

// claimOf returns a claim for a part's tokens.
func (e *Engine) claimOf(p *holdPart) bucket.Claim {
	if p.here() {
		s := &e.table.shards[p.row.shard]
		s.mu.Lock()
		defer s.mu.Unlock()
	}
	return bucket.Claim{Key: raw(p.key), Policy: p.row.currentPolicy(), Cost: p.tokens}
}

// abandon ends the parts of a hold that has its home elsewhere. Unless that has let go, strict ones count as spent, since it may have taken a commit.
func (e *Engine) abandon(now bucket.Micros, h *hold) {
	r := &bucket.Request{Call: bucket.Call{Op: bucket.OpRelease, ID: h.id}}
	for i := range h.parts {
		claim, letGo := e.claimOf(&h.parts[i]), h.marks&holdLetGo != 0
		if policy := claim.Policy; !policy.Slots && (letGo && policy.ChargeExpired || !letGo && policy.Strict) {
			r.Claims = append(r.Claims, claim)
		}
	}
	e.endHere(now, h, r)
}
