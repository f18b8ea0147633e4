package engine

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// This file is an id's home's side of a hold: what each operation does, once its job runs.

// holdsPerTurn bounds the holds that are expired, forgotten or looked at before Engine.mu is let go.
const holdsPerTurn = 1024

const missed = wire.Homed | wire.Ended | wire.Missed

// run carries out a job. h is what is known of its id.
func (e *Engine) run(now bucket.Micros, j *job, h *hold) {
	if h.open() && now >= h.until {
		e.expire(now, h)
	}
	if h != nil && h.state == missed && j.request.Call.Op != bucket.OpRelease {
		e.holds.save(h)
		e.holds.remove(h)
		h = nil
	}
	switch r := j.request; r.Call.Op {
	case bucket.OpHold:
		e.runHold(now, j, h)
	case bucket.OpRenew:
		e.runRenew(now, j, h)
	case bucket.OpRelease:
		e.runRelease(now, j, h)
	case bucket.OpLook:
		h.look(r)
		e.finish(now, j)
	default:
		e.runCharge(now, j, h)
	}
}

func (e *Engine) runHold(now bucket.Micros, j *job, h *hold) {
	r := j.request
	switch {
	case h.ended() || h.open() && h.figures != r.Call.Figures:
		r.Call.Conflict, r.Call.Found = true, h.open()
	case h.open():
		h.repeat(r)
	case e.allHere(r.Claims):
		e.takeHere(now, j, h, wire.Take, r, e.takenHere(j))
		return
	case h == nil && !e.holds.makeRoom(rulesOf(r.Claims)):
		refuse(r, bucket.ReasonCapacity)
	default:
		a := &acquisition{Engine: e, job: j, step: wire.Take, request: r, then: func(now bucket.Micros, a *acquisition) { e.open(now, j, a) }}
		a.start(now)
		return
	}
	e.finish(now, j)
}

// takenHere returns what follows a job's Take of buckets that are all here. It is made once for a job's memory.
func (e *Engine) takenHere(j *job) stepDone {
	if j.taken == nil {
		j.taken = func(now bucket.Micros, done bool) {
			if done {
				e.open(now, j, nil)
			} else {
				e.runHold(now, j, e.holds.find(now, j.request.Call.ID))
			}
		}
	}
	return j.taken
}

// open records a hold that was allowed, and ends its job. a is nil if all of its buckets are here.
func (e *Engine) open(now bucket.Micros, j *job, a *acquisition) {
	r, t := j.request, &e.holds
	defer e.finish(now, j)
	if !r.Allowed {
		return
	}
	h := t.byID[r.Call.ID]
	if h == nil {
		if a == nil && !t.makeRoom(rulesOf(r.Claims)) { // it has set nothing apart
			return
		}
		h = t.add(r.Call.ID, rulesOf(r.Claims))
	}
	if h.ended() { // as another agent has told meanwhile
		r.Allowed, r.Call.Conflict = false, true
		return
	}
	if a != nil {
		a.note(h)
	}
	if r.Call.Spends {
		defer e.spendTokens(now, h, r) // once it is homed, or it would be forgotten with its last part
	}
	if tallies := billedOnExpiry(r); tallies != nil {
		h.tallies = new(tallies)
	}
	h.figures = r.Call.Figures
	h.remember(r)
	t.setState(h, wire.Homed)
	e.setDeadline(h, max(now+r.Call.TTL, h.promised))
}

// remember keeps the figures of the claim that a door would answer with.
func (h *hold) remember(r *bucket.Request) {
	h.remaining = bucket.MaxTokens
	for i := range r.Claims {
		c := &r.Claims[i]
		remaining, counts := remainingWithCredit(r.Claims, c)
		if counts && (remaining < h.remaining || remaining == h.remaining && c.Outcome.Reset > h.reset) {
			h.claim, h.remaining, h.reset = uint16(i), remaining, c.Outcome.Reset
		}
	}
}

// look tells whether an id is known, and each claim what a hold, which may be nil, has set apart of its bucket, or has charged to it by expiring.
func (h *hold) look(r *bucket.Request) {
	r.Allowed, r.Call.Found = true, h.homed()
	for i := range r.Claims {
		if p := h.part(r.Claims[i].Key); p != nil {
			r.Claims[i].Outcome.Held = p.tokens
		}
	}
}

func (h *hold) repeat(r *bucket.Request) {
	r.Allowed, r.Call.Repeat = true, true
	for i := range r.Claims {
		r.Claims[i].Outcome = bucket.Outcome{Remaining: bucket.MaxTokens}
		if i == int(h.claim) {
			r.Claims[i].Outcome = bucket.Outcome{Remaining: h.remaining, Reset: h.reset}
		}
	}
}

// runRenew leaves the request denied, and the deadline as it was, if a strict part cannot be prolonged without the ledger.
func (e *Engine) runRenew(now bucket.Micros, j *job, h *hold) {
	r := j.request
	if !h.open() {
		r.Allowed = true
		e.finish(now, j)
		return
	}
	until := now + r.Call.TTL
	if until < h.until { // whatever comes of the rest, as some parts may take the earlier time
		e.setDeadline(h, until)
	}
	e.prolong(now, j, h, until, func(*holdPart) bool { return true }, func(now bucket.Micros, kept bool) {
		r.Call.Found = h.open() && now < h.until // or its slots may have gone to others
		r.Allowed = kept || !r.Call.Found
		if kept && r.Call.Found {
			e.setDeadline(h, until)
		}
		e.finish(now, j)
	})
}

// prolong has the present homes of some of a hold's buckets keep its parts until a time.
func (e *Engine) prolong(now bucket.Micros, j *job, h *hold, until bucket.Micros, chosen func(*holdPart) bool, then stepDone) {
	r := &bucket.Request{Call: bucket.Call{Op: bucket.OpRenew, ID: h.id}}
	a := &acquisition{Engine: e, job: j, step: wire.Keep, request: r, until: until, keepers: []uint64{}}
	for i := range h.parts {
		if p := &h.parts[i]; chosen(p) {
			r.Claims, a.keepers = append(r.Claims, e.claimOf(p)), append(a.keepers, p.keeper)
		}
	}
	a.then = func(now bucket.Micros, a *acquisition) {
		if h.open() {
			a.note(h)
			e.holds.save(h)
		}
		then(now, r.Allowed)
	}
	a.start(now)
}

func (e *Engine) runRelease(now bucket.Micros, j *job, h *hold) {
	r := j.request
	r.Allowed = true
	if h == nil && e.moves.settledAt != 0 && e.holds.makeRoom(0) { // a peer that is away may have it
		h = e.holds.add(r.Call.ID, 0)
	}
	if h != nil && !h.homed() {
		e.end(now, j, h, r, missed)
		return
	}
	if !h.open() {
		r.Call.Repeat = h.ended()
		r.Call.Found = h.ended() && h.state.Has(wire.FoundByRelease)
		e.finish(now, j)
		return
	}
	r.Call.Found = true
	e.end(now, j, h, r, wire.FoundByRelease)
}

// runCharge is for a commit or an adjustment.
func (e *Engine) runCharge(now bucket.Micros, j *job, h *hold) {
	r, t, state := j.request, &e.holds, wire.Committed
	if r.Call.Op == bucket.OpAdjust {
		state = wire.Adjusted
	}
	switch {
	case h.homed() && h.state.Has(state) && h.endFigures == r.Call.Figures:
		h.repeat(r)
		r.Call.Found = h.state.Has(wire.FoundByCommit)
	case h.homed() && (h.state.Has(wire.Committed|wire.Adjusted) || state == wire.Adjusted):
		r.Call.Conflict = true
	default:
		if h == nil && t.makeRoom(rulesOf(r.Claims)) {
			h = t.add(r.Call.ID, rulesOf(r.Claims))
		} else if h == nil { // it is charged, and cannot be remembered
			t.forgotten++
			h = &hold{id: r.Call.ID}
		}
		charges := r
		if h.ended() {
			charges, state = e.replacing(now, h, r), state|h.state
		}
		r.Call.Found = h.open()
		if r.Call.Found {
			state |= wire.FoundByCommit
		}
		r.Allowed, h.endFigures = true, r.Call.Figures
		e.end(now, j, h, charges, state)
		return
	}
	e.finish(now, j)
}

// replacing returns a late commit's charges, less what still counts of those of its hold's expiry.
func (e *Engine) replacing(now bucket.Micros, h *hold, r *bucket.Request) *bucket.Request {
	charges := &bucket.Request{Call: r.Call, Claims: slices.Clone(r.Claims)}
	age, wall := now-(h.until-bucket.IDMemory), e.Wall(now)
	for i := range h.parts {
		charged := e.claimOf(&h.parts[i])
		switch limit := &charged.Policy.Limit; {
		case limit.Algorithm == bucket.TokenBucket:
			charged.Cost = max(0, charged.Cost-limit.Refill(age).Ceil())
		case age >= limit.Period, limit.Algorithm == bucket.FixedWindow && limit.WindowEnd(wall-age-partGrace) <= wall+partGrace:
			continue
		}
		charged.Cost = -charged.Cost
		if at := slices.IndexFunc(charges.Claims, func(c bucket.Claim) bool { return text(c.Key) == text(charged.Key) }); at >= 0 {
			charges.Claims[at].Cost += charged.Cost
		} else {
			charges.Claims = append(charges.Claims, charged)
		}
	}
	h.parts = nil
	return charges
}

// expire ends an open hold whose time has passed.
func (e *Engine) expire(now bucket.Micros, h *hold) {
	r := &bucket.Request{Call: bucket.Call{Op: bucket.OpRelease, ID: h.id}}
	var charged []holdPart
	for i := range h.parts {
		if claim := e.claimOf(&h.parts[i]); claim.Policy.ChargeExpired && !claim.Policy.Slots {
			r.Claims, charged = append(r.Claims, claim), append(charged, partElsewhere(claim.Key, claim.Policy, claim.Cost, 0))
		}
	}
	if h.tallies != nil && e.config.BillExpired != nil {
		e.config.BillExpired(e.Wall(now), h.id, *h.tallies)
	}
	e.holds.expired++
	e.end(now, nil, h, r, 0)
	h.parts = charged
}

// end frees a hold's parts, charges a request's claims, and remembers the id in a state. It finishes
// the job, if there is one, once the buckets' homes have answered, so that the caller's next request finds the room.
func (e *Engine) end(now bucket.Micros, j *job, h *hold, charges *bucket.Request, state wire.HoldState) {
	e.holds.setState(h, state|wire.Homed|wire.Ended)
	if h.room != nil {
		e.setDeadline(h, now+bucket.IDMemory)
	}
	if e.allHere(charges.Claims) && !slices.ContainsFunc(h.parts, func(p holdPart) bool { return !p.here() }) {
		e.endHere(now, h, charges)
		e.holds.spareParts, h.parts, h.tallies = h.parts, nil, nil
		e.finishEnd(now, j, h, charges)
		return
	}
	step := wire.End
	if j == nil {
		step = wire.Expire
	}
	e.endAt(now, step, e.endingsOf(h, charges), func() { h.parts, h.tallies = nil, nil }, func(now bucket.Micros) { e.finishEnd(now, j, h, charges) })
}

func (e *Engine) finishEnd(now bucket.Micros, j *job, h *hold, charges *bucket.Request) {
	if j != nil {
		h.remember(charges)
		e.holds.save(h)
		e.finish(now, j)
	}
}

// setDeadline gives a hold its time, once it has its state.
func (e *Engine) setDeadline(h *hold, until bucket.Micros) {
	e.holds.schedule(h, until)
	e.wakeHolds(until)
}

func (e *Engine) wakeHolds(at bucket.Micros) {
	if !e.expiry.running() || at < e.expiry.at {
		e.agenda.start(&e.expiry, at, e.expireDue)
	}
}

// expireDue ends the holds, and forgets the ids, whose time has passed.
func (e *Engine) expireDue(now bucket.Micros) {
	t := &e.holds
	if e.jobs.paused || e.moves.retired || e.closed.Load() { // the next run sees to them
		return
	}
	if now < e.moves.expiryFrom {
		e.wakeHolds(e.moves.expiryFrom)
		return
	}
	for most := holdsPerTurn; most > 0 && len(t.deadlines) > 0 && t.deadlines[0].until <= now; most-- {
		switch h := t.deadlines[0]; {
		case e.jobs.byID[h.id] != nil: // its job may yet prolong it
			t.unschedule(h)
			e.moves.overdue[h.id] = true
		case h.homed():
			e.expire(now, h)
		default:
			e.abandon(now, h)
		}
	}
	if next := t.forgetOld(now, holdsPerTurn); next > now {
		e.wakeHolds(max(next, now+bucket.Second))
	} else if next != 0 {
		e.wakeHolds(now + bucket.Millisecond)
	}
	if len(t.deadlines) > 0 {
		e.wakeHolds(max(t.deadlines[0].until, now+bucket.Millisecond))
	}
}
