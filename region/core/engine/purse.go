package engine

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
)

// A purse is what can pay for one claim: its own bucket, and then its grants in order.
type purse struct {
	claim, tally int
	sources      []source
}

type source struct {
	key    []byte
	policy *bucket.Policy
	// credit is nil for the claim's own bucket.
	credit *bucket.Credit
	// room is the most that it is thought to have, and held what the hold that is being committed has of it.
	room, held bucket.Tokens
	// part is what the present split takes of it, and at its place in that request, or -1.
	part bucket.Tokens
	at   int
	// told is what its bucket last said in a survey or a denial.
	told    bucket.Outcome
	expired bool
}

func pursesOf(r *bucket.Request, wall bucket.Micros) (purses []purse) {
	for i := range r.Credits {
		c := &r.Credits[i]
		if i == 0 || r.Credits[i-1].Claim != c.Claim {
			claim := &r.Claims[c.Claim]
			purses = append(purses, purse{c.Claim, c.Tally, []source{{key: claim.Key, policy: claim.Policy, room: bucket.MaxTokens + 1}}})
		}
		s := source{key: c.Key, policy: c.Policy, credit: c, room: c.Policy.Burst, expired: c.Policy.Until != 0 && wall >= c.Policy.Until}
		if s.expired {
			s.room = 0
		}
		last := &purses[len(purses)-1]
		last.sources = append(last.sources, s)
	}
	return purses
}

// split sets the sources' parts of a cost, and reports whether they cover it. If not, the claim's own bucket is asked for all of it.
func (p *purse) split(cost bucket.Tokens, forced bool) (covered bool) {
	own := &p.sources[0]
	for i := range p.sources {
		p.sources[i].part = 0
	}
	if cost < 0 {
		p.splitRefund(-cost)
		return true
	}
	rest := cost
	take := func(most func(*source) bucket.Tokens) {
		for i := range p.sources {
			taken := min(rest, most(&p.sources[i]))
			p.sources[i].part, rest = p.sources[i].part+taken, rest-taken
		}
	}
	take(func(s *source) bucket.Tokens { return s.held }) // only these tokens are within a strict bound
	take(func(s *source) bucket.Tokens { return s.room })
	switch {
	case rest == 0:
		return true
	case forced:
		own.part += rest
		return true
	case own.policy.Overdraft && rest < cost:
		for i := range slices.Backward(p.sources) {
			if p.sources[i].part > 0 {
				p.sources[i].part += rest
				break
			}
		}
		return true
	}
	for i := range p.sources {
		p.sources[i].part = 0
	}
	own.part = cost
	return false
}

// splitRefund undoes the newest spending: that of credit, if the limit is gone.
func (p *purse) splitRefund(amount bucket.Tokens) {
	own := &p.sources[0]
	for i := len(p.sources) - 1; i > 0 && own.room == 0; i-- {
		if s := &p.sources[i]; !s.expired {
			s.part = -min(amount, max(0, s.policy.Burst-s.told.Remaining-s.told.Held))
			amount += s.part
		}
	}
	// What the limit cannot take was paid by a grant, in a region that a fast home has not heard from.
	first := slices.IndexFunc(p.sources[1:], func(s source) bool { return !s.expired })
	if beyond := amount - own.policy.Burst; own.room == 0 && beyond > 0 && first >= 0 {
		p.sources[1+first].part, amount = p.sources[1+first].part-beyond, amount-beyond
	}
	own.part = -amount
}

// addTo puts the split in a request. Once the limit is short, grants that pay nothing are peeked at, for the answer's figures.
func (p *purse) addTo(trial *bucket.Request) {
	own, whole := &p.sources[0], trial.Claims[p.claim]
	own.at, trial.Claims[p.claim].Cost = p.claim, own.part
	onCredit := own.part != whole.Cost || whole.Cost == 0 && own.room == 0
	if onCredit && own.part == 0 {
		trial.Claims[p.claim].Role = bucket.Shadow
	}
	peekDecides := whole.Cost == 0
	for i := 1; i < len(p.sources); i++ {
		s := &p.sources[i]
		s.at = -1
		if !onCredit || s.part == 0 && s.room == 0 {
			continue
		}
		claim := bucket.Claim{Key: s.key, Policy: s.policy, Cost: s.part, Owed: whole.Owed}
		if s.part == 0 && !peekDecides {
			claim.Role = bucket.Shadow
		}
		s.at, trial.Claims, peekDecides = len(trial.Claims), append(trial.Claims, claim), false
	}
	if peekDecides { // no grant is left to vouch for it
		trial.Claims[p.claim].Role = whole.Role
	}
	if p.tally >= 0 {
		trial.Tallies[p.tally].Credit = whole.Cost - own.part
	}
}

// outcome joins those of the sources into the claim's.
func (p *purse) outcome(trial *bucket.Request) bucket.Outcome {
	joined := trial.Claims[p.claim].Outcome
	if trial.Claims[p.claim].Role == bucket.Shadow {
		joined.Reason, joined.RetryAfter = bucket.ReasonNone, 0
	}
	short := lacksRoom(&trial.Claims[p.claim])
	for _, s := range p.sources[1:] {
		switch {
		case trial.Call.Repeat:
		case s.at >= 0:
			asked := &trial.Claims[s.at]
			joined.Remaining += asked.Outcome.Remaining
			if asked.Role == bucket.Required && asked.Outcome.Reason != bucket.ReasonNone {
				joined.Reason, joined.RetryAfter = asked.Outcome.Reason, bucket.Second
			}
		case short && !s.expired:
			joined.Remaining += s.told.Remaining
			if soon := s.told.RetryAfter; soon > 0 && soon < bucket.Minute { // its tokens are only leased or held
				joined.Reason = bucket.ReasonLimit
				retryBy(&joined, soon)
			}
		}
	}
	joined.Remaining = min(joined.Remaining, bucket.MaxTokens)
	return joined
}

// remainingWithCredit returns what a decided claim has left, with the grants that were asked beside it, and whether it had a say.
func remainingWithCredit(claims []bucket.Claim, c *bucket.Claim) (remaining bucket.Tokens, counts bool) {
	remaining, counts = c.Outcome.Remaining, c.Role != bucket.Shadow
	for i := len(claims) - 1; i > 0 && claims[i].IsCredit(); i-- {
		if grant := &claims[i]; grant == c {
			return 0, false
		} else if grant.Policy.Rule == c.Policy.Rule {
			remaining, counts = remaining+grant.Outcome.Remaining, true
		}
	}
	return remaining, counts
}
