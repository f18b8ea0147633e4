package engine

import (
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
)

// terms say how a request is to be charged. The counts are multiples of its claims.
type terms struct {
	// least must be there. A lease takes up to firm if it can, and up to most if plenty is left.
	least, firm, most int64
	lease             bool
	// demand is what the request adds to its buckets' demand, once.
	demand int64
	// peer is the agent that asked, if any. Its request is decided here whoever the home is.
	peer int64
	hint bucket.Milli
	// called requests are a job's, and are decided here too. hold is what is known of their id, and may be nil.
	// foreign ones come from another agent.
	called, foreign bool
	hold            *hold
	// patientUntil, unless 0, is how long a claim that lacks room may wait in line.
	patientUntil bucket.Micros
	// waited is how long it has waited for homes in earlier steps.
	waited bucket.Micros
}

// A part is a claim and the bucket that it was found to belong to.
type part struct {
	claim *bucket.Claim
	// cost is what an admission charges, and need what must be left. They differ under overdraft.
	cost, need bucket.Tokens
	// ahead is the cost of the requests that wait in front of it at its home.
	ahead bucket.Tokens
	hash  uint64
	shard *shard
	// One of entry and remote is set, unless the claim was refused outright.
	entry  *entry
	remote *remote
	// overflow is the key that replaces the claim's when the table is full.
	overflow []byte
	created  bool
	// kept means that the request's hold has this part already. wait is the least that a patient request has to.
	kept bool
	// blanket means that a remote's blanket lease admits it, and recalling that an entry's must be recalled first.
	blanket, recalling bool
	wait               bucket.Micros
	verdict            home.Verdict
	reason             bucket.Reason
}

// An attempt is one try at a request, under the locks of all its shards.
type attempt struct {
	m       home.Moment
	request *bucket.Request
	terms   terms
	// waiter is nil on the fast path, which leaves no trace unless it finishes.
	waiter *waiter
	locked uint64
}

// commonClaims fit on the stack. A larger request borrows from manyParts.
const commonClaims = 4

var manyParts = sync.Pool{New: func() any { return new([]part) }}

// Decide answers r and returns true, or returns false if r must wait for another
// agent or for the ledger. It then calls done once, maybe before it returns.
// done must not block or call the engine.
func (e *Engine) Decide(now bucket.Micros, r *bucket.Request, done func()) bool {
	if len(r.Tenancies) > 0 {
		return e.decideFairly(now, r, done)
	}
	return e.decidePlainly(now, r, done)
}

func (e *Engine) decidePlainly(now bucket.Micros, r *bucket.Request, done func()) bool {
	if len(r.Credits) > 0 {
		return e.decideWithCredit(now, r, done)
	}
	if r.Call.Op != bucket.OpCheck || r.Call.Patience > 0 {
		return e.decideCall(now, r, done)
	}
	var a attempt
	a.m, a.request, a.terms.least, a.terms.demand = e.moment(now), r, 1, 1
	answered := r.Want <= 0 && e.try(&a)
	if !answered {
		e.turn(now, func() { answered = e.decideOrWait(now, r, termsOf(r), func(bucket.Micros) { done() }) })
	}
	return answered
}

func termsOf(r *bucket.Request) terms {
	if r.Want > 0 {
		return terms{least: 1, firm: 1, most: r.Want, lease: true, demand: 1 + min(max(r.Denied, 0), int64(bucket.MaxTokens))}
	}
	return terms{least: 1, demand: 1}
}

// try makes an attempt, and reports whether the request is answered.
func (e *Engine) try(a *attempt) bool {
	claims := len(a.request.Claims)
	if claims <= commonClaims {
		var parts [commonClaims]part
		return e.tryParts(a, parts[:claims])
	}
	pooled := manyParts.Get().(*[]part)
	if cap(*pooled) < claims {
		*pooled = make([]part, claims)
	}
	answered := e.tryParts(a, (*pooled)[:claims])
	clear((*pooled)[:claims])
	manyParts.Put(pooled)
	return answered
}

func (e *Engine) tryParts(a *attempt, parts []part) bool {
	for i := range parts {
		p := &parts[i]
		p.claim = &a.request.Claims[i]
		p.cost, p.hash = times(p.claim.Cost, a.terms.least), xxhash.Sum64(p.claim.Key)
		p.need, p.shard = p.claim.Policy.Needs(p.cost), e.table.shardOf(p.hash)
		if a.terms.peer != 0 { // the asker has applied any overdraft
			p.need = p.cost
		} else if a.terms.called {
			a.priceCall(p)
		}
		a.locked |= p.shard.bit()
	}
	e.table.lockShards(a.locked)
	for complete := e.examine(a, parts); !complete; complete = e.examine(a, parts) {
		e.table.unlockShards(a.locked) // an overflow bucket lies in a shard that is not yet locked
		for i := range parts {
			a.locked |= parts[i].shard.bit()
			parts[i].created = false
		}
		e.table.lockShards(a.locked)
	}

	verdict := jointVerdict(parts)
	if verdict != home.Ask || a.waiter != nil {
		e.countDemand(a, parts, verdict)
	}
	if a.waiter != nil {
		e.joinLines(a, parts, verdict)
	}
	if verdict != home.Ask {
		e.conclude(a, parts, verdict == home.Admit)
	}
	needsUpkeep := false
	for i := range parts {
		p := &parts[i]
		if p.entry != nil {
			e.table.noteLow(a.m, p.entry)
		}
	}
	for i := range parts {
		p := &parts[i]
		p.shard.trim()
		needsUpkeep = needsUpkeep || p.remote != nil && p.remote.needsUpkeep(a.m.Mono)
	}
	e.table.unlockShards(a.locked)

	if a.waiter != nil { // which is in a turn already
		e.agenda.addRemotesOf(parts)
	} else if needsUpkeep && verdict != home.Ask {
		e.turn(a.m.Mono, func() { e.agenda.addRemotesOf(parts) })
	}
	return verdict != home.Ask
}

func (a *agenda) addRemotesOf(parts []part) {
	for i := range parts {
		a.addRemote(parts[i].remote)
	}
}

// examine finds each claim's bucket and its verdict. It returns false if it needs another shard.
func (e *Engine) examine(a *attempt, parts []part) (complete bool) {
	final := a.waiter != nil && a.waiter.final != bucket.ReasonNone
	for i := range parts {
		p := &parts[i]
		p.entry, p.remote, p.verdict, p.reason, p.blanket, p.recalling = nil, nil, home.Admit, bucket.ReasonNone, false, false
		policy := p.claim.Policy
		if e.closed.Load() {
			p.verdict, p.reason = home.Deny, bucket.ReasonOutage
			continue
		}
		if a.terms.peer == 0 && !a.terms.called && p.overflow == nil && e.table.homeOf(p) != e.config.Self.Boot {
			p.remote = e.table.remoteOf(a.m.Mono, p)
			e.examineRemote(a, p, i)
		}
		if final && p.verdict == home.Ask && !policy.Strict { // no home has answered in time, so it is decided here
			p.remote = nil
		}
		if p.remote == nil {
			e.findEntry(a, parts, p)
		}
		switch {
		case a.locked&p.shard.bit() == 0:
			return false
		case p.entry != nil:
			e.examineEntry(a, p, i)
		case p.remote == nil:
			p.verdict, p.reason = home.Deny, bucket.ReasonCapacity
		}
		if p.need > policy.Burst && !a.request.Force {
			p.verdict, p.reason = home.Deny, bucket.ReasonCostTooLarge
			if policy.Burst == 0 {
				p.reason = bucket.ReasonLimit
			}
		}
	}
	if final {
		giveUp(a, parts)
	}
	return true
}

// shortage is the reason for a bucket's lack of tokens.
func (p *part) shortage() bucket.Reason {
	if p.overflow != nil {
		return bucket.ReasonCapacity
	}
	return bucket.ReasonLimit
}

// findEntry opens or makes a claim's entry. If its rule has no room, a strict claim or a hold gets none, and
// another moves to its rule's overflow bucket, or only to that bucket's shard if it is not locked.
func (e *Engine) findEntry(a *attempt, parts []part, p *part) {
	t, policy, key := &e.table, p.claim.Policy, p.claim.Key
	if p.overflow != nil {
		key = p.overflow
	}
	if r := t.find(a.m, p.shard, text(key), parts); r != nil {
		p.entry = p.shard.open(r)
		return
	}
	fits := p.overflow != nil || t.makeRoom(a.m, p.shard, text(key), parts)
	if fits {
		p.entry, p.created = t.add(a.m, p.shard, key, policy), true
		return
	}
	e.counters.overflows.Add(1)
	if policy.Strict || a.request.Call.Op != bucket.OpCheck {
		return
	}
	p.overflow = policy.AppendOverflowKey(nil)
	p.hash = xxhash.Sum64(p.overflow)
	p.shard = t.shardOf(p.hash)
	if a.locked&p.shard.bit() != 0 {
		e.findEntry(a, parts, p)
	}
}

func (e *Engine) examineEntry(a *attempt, p *part, claim int) {
	en := p.entry
	en.Advance(a.m, a.policyFor(p.claim, en.Policy()))
	if p.overflow == nil {
		e.applyHints(a, p)
	}
	ahead, waiting := en.line.ahead(a.waiter, claim)
	p.ahead, p.verdict, p.reason = ahead, home.Admit, bucket.ReasonNone
	if p.cost >= 0 && !a.request.Force {
		p.verdict, p.reason = en.Check(a.m, p.need, ahead, waiting)
	}
	if ahead > 0 && a.keepsTurn(p, en.line) {
		p.verdict, p.reason = home.Ask, bucket.ReasonNone
	}
	if p.reason == bucket.ReasonLimit {
		p.reason = p.shortage()
	}
	if a.terms.called {
		e.examineCall(a, p)
	}
	p.recalling = p.verdict == home.Admit && e.table.awaitsRecall(a, p)
	if p.recalling {
		p.verdict = home.Ask
	}
}

func (e *Engine) examineRemote(a *attempt, p *part, claim int) {
	rb := p.remote
	rb.activeAt = max(rb.activeAt, a.m.Mono)
	rb.setPolicy(a.policyFor(p.claim, rb.policy))
	ahead, _ := rb.line.ahead(a.waiter, claim)
	if p.need <= 0 || a.request.Force {
		p.verdict, p.reason = rb.checkFigures(a.m.Mono, a.waiter, p.need == 0 && !a.request.Force)
	} else {
		p.verdict, p.reason = rb.check(a.m.Mono, p.need, ahead)
		p.blanket = p.verdict == home.Ask && e.table.blanketCovers(a, p)
		if p.blanket {
			p.verdict = home.Admit
		}
	}
	if ahead > 0 && a.keepsTurn(p, &rb.line) {
		p.verdict, p.reason = home.Ask, bucket.ReasonNone
	}
}

// applyHints tells an entry what the bucket's previous home had counted.
func (e *Engine) applyHints(a *attempt, p *part) {
	p.entry.Hint(a.m, a.terms.hint)
	if len(p.shard.remotes.all) == 0 {
		return
	}
	if rb := p.shard.remoteByKey[remoteKey{text(p.claim.Key), p.claim.Policy.Strict}]; rb != nil && rb.toldBy != e.config.Self.Boot {
		p.entry.Hint(a.m, rb.hint(a.m.Mono))
		rb.toldBy, rb.toldAt, rb.deniedUntil = e.config.Self.Boot, 0, 0
	}
}

// jointVerdict joins the verdicts. A sure denial does not wait for the others.
func jointVerdict(parts []part) home.Verdict {
	var pending, alternatives, alternativeOpen bool
	for i := range parts {
		p := &parts[i]
		pending = pending || p.verdict == home.Ask
		switch p.claim.Role {
		case bucket.Required:
			if p.verdict == home.Deny {
				return home.Deny
			}
		case bucket.Alternative:
			alternatives, alternativeOpen = true, alternativeOpen || p.verdict != home.Deny
		}
	}
	switch {
	case alternatives && !alternativeOpen:
		return home.Deny
	case pending:
		return home.Ask
	}
	return home.Admit
}

// countDemand leaves out buckets that had room for a request that another
// denied: leases drawn for such demand would only be stranded.
func (e *Engine) countDemand(a *attempt, parts []part, verdict home.Verdict) {
	if a.waiter != nil && a.waiter.counted {
		return
	}
	for i := range parts {
		p := &parts[i]
		if verdict == home.Deny && p.verdict != home.Deny || p.need > p.claim.Policy.Burst && !a.request.Force || p.kept {
			continue
		}
		demand := times(p.claim.Cost, a.terms.demand)
		if a.terms.called {
			demand = p.cost
		}
		if a.request.Force {
			demand = 0
		}
		if p.remote != nil {
			p.remote.count(a.m.Mono, a.terms.demand, demand)
		} else if p.entry != nil {
			p.entry.Want(a.m, demand, min(p.need, demand))
			p.created = false
			e.table.markServed(p.entry)
			e.table.enqueue(a.m, p.entry)
		}
	}
}

// conclude charges an allowed request, and writes the answer.
func (e *Engine) conclude(a *attempt, parts []part, allowed bool) {
	r := a.request
	r.Allowed, r.Lease = allowed, bucket.Lease{}
	var granted *lease
	if allowed && a.terms.lease {
		granted = e.leases.grant(a, parts)
	}
	for i := len(parts) - 1; i >= 0; i-- { // last first, so that new entries can be taken off the end
		p := &parts[i]
		if allowed && p.verdict == home.Admit && (!a.terms.lease || p.cost < 0) {
			e.charge(a, p)
		} else if p.claim.Owed && p.cost > 0 {
			e.force(a.m, p, p.cost)
		}
		if allowed && r.Lease.Units < a.terms.firm && a.terms.peer != 0 && !p.claim.Policy.Strict {
			p.reason = p.shortage() // for the asker's other requests
		}
		p.claim.Outcome = outcomeOf(a.m, p)
		if p.reason == bucket.ReasonLimit && p.entry != nil && p.entry.line != nil && p.entry.line.patient > 0 {
			retryBehindLine(a.m, p)
		}
		if p.reason != bucket.ReasonNone && p.claim.Policy.Until != 0 {
			retryBy(&p.claim.Outcome, p.claim.Policy.Until-a.m.Wall())
		}
		if !allowed && a.terms.peer != 0 {
			r.Lease.TTL = denialLife(p)
		}
		// A flood that another rule denies must not fill the table.
		if rows := &p.shard.rows; p.created && !allowed && rows.all[len(rows.all)-1] == p.entry.row && p.entry.Refilled() {
			rows.removeAt(len(rows.all) - 1)
			e.table.count(p.entry.row, -1)
		}
	}
	if granted != nil && granted.record != nil {
		granted.announce(a.m, r)
	}
}

func (e *Engine) charge(a *attempt, p *part) {
	switch {
	case a.request.Call.Op != bucket.OpCheck:
		e.holdPart(a, p)
	case p.cost == 0:
	case p.entry != nil || p.cost < 0 || a.request.Force:
		e.force(a.m, p, p.cost)
	case p.blanket:
		e.table.spendBlanket(a.m.Mono, p.remote, p.cost)
	case p.need == p.cost:
		p.remote.spend(a.m.Mono, p.cost)
	default:
		covered := min(p.cost, p.remote.balance(a.m.Mono))
		p.remote.spend(a.m.Mono, covered)
		e.force(a.m, p, p.cost-covered)
	}
}

// force charges or refunds a claim's bucket, whatever is left in it.
func (e *Engine) force(m home.Moment, p *part, delta bucket.Tokens) {
	if p.entry != nil {
		e.table.adjust(m, p.entry, delta)
		e.table.touch(m, p.entry)
	} else if p.remote != nil {
		e.peers.adjust(m, p.remote, delta)
	}
}

// retryBy keeps a wait from outlasting the limit that imposes it.
func retryBy(outcome *bucket.Outcome, left bucket.Micros) {
	if outcome.RetryAfter == bucket.Never || outcome.RetryAfter > left {
		outcome.RetryAfter = max(left, bucket.Millisecond)
	}
}

func outcomeOf(m home.Moment, p *part) bucket.Outcome {
	switch {
	case p.entry != nil:
		return p.entry.Outcome(m, p.need, p.entry.promised+p.ahead, p.reason)
	case p.blanket:
		return p.remote.blanketOutcome(m)
	case p.remote != nil:
		return p.remote.outcome(m.Mono, p.need, p.reason)
	case p.need > p.claim.Policy.Burst:
		return bucket.Outcome{Reason: p.reason, RetryAfter: bucket.Never}
	}
	return bucket.Outcome{Reason: p.reason, RetryAfter: bucket.Second, Reset: bucket.Second}
}
