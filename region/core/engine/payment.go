package engine

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
)

// A payment decides a request that has credits. It tries one split of the costs after another, each as
// an ordinary request, and so every token that it admits has passed its bucket's own mode. Engine.mu guards it.
type payment struct {
	*Engine
	// job stands for it, so that it can be cancelled.
	job    *job
	purses []purse
	// rules are those that it came under.
	rules *ruleChange
	// waited is how long its checks have waited so far. They share one request's patience with silent homes.
	waited bucket.Micros
}

// decideWithCredit is Decide for a request that has credits.
func (e *Engine) decideWithCredit(now bucket.Micros, r *bucket.Request, done func()) (answered bool) {
	if r.Call.Op == bucket.OpCheck && r.Call.Patience == 0 && r.Want == 0 && !splitsBlind(r) {
		a := attempt{m: e.moment(now), request: r, terms: terms{least: 1, demand: 1}}
		if e.try(&a) && r.Allowed {
			return true
		}
	}
	e.turn(now, func() {
		j := &job{request: r, patientUntil: now + r.Call.Patience}
		p := &payment{Engine: e, job: j, rules: e.sweeper.rules.Load(), purses: pursesOf(r, e.Wall(now))}
		p.start(now)
		answered = j.finished
		if !answered {
			e.awaitJob(j, done)
		}
	})
	return answered
}

// splitsBlind reports whether a request passes a bucket that lacks room, so that no denial would correct its split.
func splitsBlind(r *bucket.Request) bool {
	return r.Force || owes(r) || slices.ContainsFunc(r.Credits, func(c bucket.Credit) bool { return c.Policy.Overdraft || r.Claims[c.Claim].Cost <= 0 })
}

func owes(r *bucket.Request) bool {
	return slices.ContainsFunc(r.Claims, func(c bucket.Claim) bool { return c.Owed })
}

func (p *payment) start(now bucket.Micros) {
	switch r := p.job.request; {
	case r.Call.Op == bucket.OpCommit:
		look := &bucket.Request{Call: bucket.Call{Op: bucket.OpLook, ID: r.Call.ID}}
		p.survey(now, look, func(s *source) { s.held = s.told.Held }, p.peekAndTry)
	case splitsBlind(r):
		p.peekAndTry(now)
	default:
		p.try(now)
	}
}

// peekAndTry learns what each source has left. A strict home hears of other regions only when it asks the
// ledger for tokens, so before a charge or a refund it is asked for a lease of one, which is then given back.
func (p *payment) peekAndTry(now bucket.Micros) {
	peek := new(bucket.Request)
	for i := range p.purses {
		purse, held := &p.purses[i], bucket.Tokens(0)
		for j := range purse.sources {
			held += purse.sources[j].held
		}
		if cost := p.job.request.Claims[purse.claim].Cost; purse.sources[0].policy.Strict && (cost < 0 || cost > held) {
			peek.Want = 1
		}
	}
	p.survey(now, peek, func(s *source) { s.room = min(s.room, s.told.Remaining) }, p.try)
}

// survey has a request ask about every source, and spends nothing.
func (p *payment) survey(now bucket.Micros, r *bucket.Request, learn func(*source), then func(bucket.Micros)) {
	p.eachSource(func(s *source) {
		claim := bucket.Claim{Key: s.key, Policy: s.policy, Role: bucket.Shadow}
		if s.policy.Strict && !s.expired {
			claim.Cost = bucket.Tokens(r.Want)
		}
		s.at, r.Claims = len(r.Claims), append(r.Claims, claim)
	})
	p.decide(now, r, func(now bucket.Micros) {
		p.leases.settle(now, 0, int64(r.Lease.ID), 0, 0)
		p.eachSource(func(s *source) {
			asked := &r.Claims[s.at]
			s.told = asked.Outcome
			if s.told.Reason == bucket.ReasonNone {
				s.told.Remaining += asked.Cost
			}
			learn(s)
		})
		then(now)
	})
}

func (p *payment) eachSource(visit func(*source)) {
	for i := range p.purses {
		for j := range p.purses[i].sources {
			visit(&p.purses[i].sources[j])
		}
	}
}

// decide calls then once a request is answered.
func (p *payment) decide(now bucket.Micros, r *bucket.Request, then func(bucket.Micros)) {
	relimit(r, p.rules, p.sweeper.rules.Load()) // or each split would hold the bucket to the old limit for longer
	if r.Call.Op == bucket.OpCheck && r.Call.Patience == 0 && !p.job.cancelled {
		p.job.abort = nil
		asked := termsOf(r)
		asked.waited = p.waited
		answered := p.decideOrWait(now, r, asked, func(at bucket.Micros) {
			p.waited += at - now
			then(at)
		})
		if answered {
			then(now)
		}
		return
	}
	j := &job{request: r, patientUntil: p.job.patientUntil, cancelled: p.job.cancelled, done: func(now bucket.Micros, _ bool) { then(now) }}
	p.job.abort = j.cancel
	p.dispatch(now, j)
}

// try decides the next split. Only one that no denial has corrected may wait in line.
func (p *payment) try(now bucket.Micros) { p.trySplit(now, false) }

func (p *payment) trySplit(now bucket.Micros, patient bool) {
	r := p.job.request
	trial := &bucket.Request{Claims: slices.Clone(r.Claims), Tallies: slices.Clone(r.Tallies), Force: r.Force, Want: r.Want, Denied: r.Denied, Call: r.Call}
	last := owes(r) // which a denial charges too
	for i := range p.purses {
		purse := &p.purses[i]
		covered := purse.split(r.Claims[purse.claim].Cost, r.Force)
		purse.addTo(trial)
		last = last || !covered
	}
	trial.Call.Patience = 0
	if patient || last {
		trial.Call.Patience = max(0, p.job.patientUntil-now)
	}
	p.decide(now, trial, func(now bucket.Micros) {
		final := last || trial.Allowed || trial.Call.Conflict || p.job.cancelled || p.overdue(now)
		corrected := !final && p.learn(now, trial)
		if final || !corrected && (patient || p.job.patientUntil <= now) {
			p.conclude(now, trial)
		} else {
			p.trySplit(now, !corrected)
		}
	})
}

// overdue reports whether a hold has waited for the ledger too often. Its caller might retry, be denied, and never hear that it was allowed.
func (p *payment) overdue(now bucket.Micros) bool {
	r := p.job.request
	wait := strictWait(r)
	return r.Call.Op == bucket.OpHold && wait > 0 && now-p.job.patientUntil > 3*wait/2
}

// learn lowers the room of the sources that denied a split, and reports whether there were any.
func (p *payment) learn(now bucket.Micros, trial *bucket.Request) (corrected bool) {
	cutOff := p.moment(now).Outage()
	p.eachSource(func(s *source) {
		if s.at < 0 || !lacksRoom(&trial.Claims[s.at]) || s.room == 0 {
			return
		}
		s.told = trial.Claims[s.at].Outcome
		switch {
		case s.told.Remaining < max(s.part, 1):
			s.room = min(s.told.Remaining, s.room-1)
		case cutOff: // the region has only spent its share of it
			return
		default: // the rest is leased to others, who are about to spend it
			s.room = 0
		}
		corrected = true
	})
	return corrected
}

func lacksRoom(c *bucket.Claim) bool {
	return c.Role == bucket.Required && (c.Outcome.Reason == bucket.ReasonLimit || c.Outcome.Reason == bucket.ReasonCostTooLarge)
}

// conclude answers the request with its last split's answer.
func (p *payment) conclude(now bucket.Micros, trial *bucket.Request) {
	r := p.job.request
	r.Allowed, r.Lease = trial.Allowed, trial.Lease
	r.Call.Found, r.Call.Repeat, r.Call.Conflict = trial.Call.Found, trial.Call.Repeat, trial.Call.Conflict
	copy(r.Tallies, trial.Tallies)
	for i := range r.Claims {
		r.Claims[i].Outcome = trial.Claims[i].Outcome
	}
	for i := range p.purses {
		purse := &p.purses[i]
		r.Claims[purse.claim].Outcome = purse.outcome(trial)
		for _, s := range purse.sources[1:] {
			s.credit.Paid = 0
			if !r.Call.Repeat && (r.Allowed || r.Claims[purse.claim].Owed) {
				s.credit.Paid = s.part
			}
		}
	}
	r.Lease.Describe(r)
	p.finish(now, p.job)
}
