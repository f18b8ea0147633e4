package engine

import (
	"bytes"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// An ending is what one agent is asked as a hold ends.
type ending struct {
	to      int64
	request bucket.Request
	// outcomes has, for each claim, where its outcome belongs, or nil.
	outcomes []*bucket.Outcome
	// unheld are the charges as far as no strict part covers them. The ledger counts those parts as spent if their keeper has died.
	unheld []bucket.Claim
}

type endings []*ending

func (all *endings) at(to int64, call bucket.Call) *ending {
	for _, end := range *all {
		if end.to == to {
			return end
		}
	}
	*all = append(*all, &ending{to: to, request: bucket.Request{Call: bucket.Call{Op: call.Op, ID: call.ID}}})
	return (*all)[len(*all)-1]
}

func (end *ending) add(claim bucket.Claim, outcome *bucket.Outcome) {
	end.request.Claims, end.outcomes = append(end.request.Claims, claim), append(end.outcomes, outcome)
}

// endingsOf asks every keeper to free its parts. A charge goes to the keeper of its bucket's part, so that the
// tokens are never free in between. If that does not answer, it goes to the bucket's home, but for what a strict part covers.
func (e *Engine) endingsOf(h *hold, charges *bucket.Request) (all endings) {
	for i := range h.parts {
		if boot, _ := e.reach(h.parts[i].keeper); boot != 0 {
			all.at(boot, charges.Call)
		}
	}
	for i := range charges.Claims {
		claim, outcome := charges.Claims[i], &charges.Claims[i].Outcome
		to, unheld := e.homeOfKey(claim.Key).boot, claim
		if p := h.part(claim.Key); p != nil {
			keeper, answers := e.reach(p.keeper)
			if claim.Policy.Strict && keeper != 0 && claim.Cost > 0 {
				unheld.Cost = max(0, claim.Cost-p.tokens)
			}
			covered := claim
			covered.Cost -= unheld.Cost
			if answers {
				to = keeper
			} else if covered.Cost > 0 {
				all.at(keeper, charges.Call).add(covered, nil)
				claim = unheld
			}
		}
		end := all.at(to, charges.Call)
		end.add(claim, outcome)
		if unheld.Cost > 0 {
			unheld.Key = bytes.Clone(unheld.Key) // the request may be the door's again by then
			end.unheld = append(end.unheld, unheld)
		}
	}
	return all
}

// endAt sends endings, calls sent if it is not nil, and calls then once all that can answer have.
// The charges of one that fails go to the buckets' next homes. If the first was only slow, they then count twice, which is safer than not at all.
func (e *Engine) endAt(now bucket.Micros, step wire.Step, all endings, sent func(), then func(bucket.Micros)) {
	left := 1
	answered := func(now bucket.Micros) {
		left--
		if left == 0 {
			then(now)
		}
	}
	for _, end := range all {
		if p := e.peers.byBoot[end.to]; p != nil && p.stalled {
			e.askPeer(now, nil, end.to, step, &end.request, func(bucket.Micros, bool) {})
			continue
		}
		left++
		e.step(now, nil, end.to, step, &end.request, func(now bucket.Micros, done bool) {
			if !done {
				e.endAt(now, step, e.endingsOf(&hold{}, &bucket.Request{Call: end.request.Call, Claims: end.unheld}), nil, func(bucket.Micros) {})
			}
			for i, outcome := range end.outcomes {
				if outcome != nil {
					*outcome = end.request.Claims[i].Outcome
				}
			}
			answered(now)
		})
	}
	if sent != nil {
		sent()
	}
	answered(now)
}
