package fair

import (
	"math"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// Spans here are in scales.
const (
	// A tenant's rates are the mean of about its last sampleRequests requests, but over at most longestSample.
	// They start afresh if the last recentSample does not fit them.
	sampleRequests, longestSample, recentSample = 20, 5, 0.5
	// A tenant may save up mostSaved of its share, or floodSaved while it floods.
	mostSaved, floodSaved = 2, 0.25
	// It is forgiven what it owes beyond firstOwed when it starts to flood, and beyond mostOwed after that.
	firstOwed, mostOwed = 1.5, 10
	// provingRequests in a scale show that a tenant is below its share.
	provingRequests = 12
	// catchUp is the span over which its balance is spent or repaid.
	catchUp = 0.5
)

// commonCut is the deepest that also applies below the share. So small a cut only corrects the share, which chance makes a little too high.
// One below repayingCut repays a flood, and spares those below their share.
const commonCut, repayingCut = 0.95, 0.8

// rates are in a second.
type rates struct{ requests, asked, admitted float64 }

func (r *rates) approach(to rates, weight float64) {
	r.requests += weight * (to.requests - r.requests)
	r.asked = max(0, r.asked+weight*(to.asked-r.asked))
	r.admitted = max(0, r.admitted+weight*(to.admitted-r.admitted))
}

// A tenant is one as its home knows it. Its rates are the region's.
type tenant struct {
	id    uint64
	class int
	name  string
	// fresh is what agents have reported since the last step.
	fresh wire.Asker
	rates
	recent             rates
	heardAt, clippedAt bucket.Micros
	// elsewhere is what it asks of the homes that list it, and here the region's part of its share.
	elsewhere, here float64
	// balance is its share of the time so far, less what it was admitted. It is NaN while no shares are enforced.
	balance float64
	// From floodedFrom to floodedAt, it has lately asked for over twice its share.
	floodedFrom, floodedAt bucket.Micros
}

// estimate folds a step's reports into the rates. They can be the mean of no more than the pool's age.
func (t *tenant) estimate(step, scale, age float64) {
	now := rates{float64(max(0, t.fresh.Requests)) / step, float64(t.fresh.Asked) / step, float64(t.fresh.Admitted) / step}
	weight, span := max(min(t.requests*step/sampleRequests, 0.5), step/min(longestSample*scale, max(age, step))), max(recentSample*scale, step)
	t.recent.approach(now, max(weight, step/span))
	switch expected := t.requests * span; {
	case now.requests*step > 3*t.requests*step+5:
		t.rates, t.recent = now, now
	case weight < step/span && math.Abs(t.recent.requests*span-expected) > 2.5*math.Sqrt(expected+1): // which is no chance
		t.rates = t.recent
	default:
		t.approach(now, weight)
	}
}

func (t *tenant) global() float64 { return t.asked + t.elsewhere }

// settle books a step against the tenant's share, of which those above it get only the part cut. It returns what to pass of its
// requests, and the most that one agent may admit before the next terms.
func (t *tenant) settle(now bucket.Micros, step, scale, share, cut float64) (pass, budget float64) {
	flooding, cost := t.noteFlood(now, scale, share), t.asked/max(t.requests, 1e-9)
	if here := (t.asked + 1e-9) / (t.global() + 1e-9); !flooding || math.IsNaN(t.balance) || seconds(now-t.floodedFrom) < scale {
		t.here = here
	} else { // or between bursts every region would take the tenant for its own
		t.here += (here - t.here) * min(step/scale*min(t.global()/max(share, 1e-9), 1), 1)
	}
	own := share * t.here
	rate := own
	if t.global() > share {
		rate *= cut
	} else if cut >= repayingCut {
		rate *= max(cut, commonCut)
	}
	// A part of a request, picked by lot, or thousands whose share is under one would all be due at once.
	// The root is about the balance at which a request passes.
	stagger := cost*float64(t.id>>11)/(1<<53) - math.Sqrt(own*catchUp*scale*cost)
	saved, owed := mostSaved*scale*own, max(firstOwed*scale*own, 2*cost)
	if t.global() > share {
		saved /= 2
	}
	if flooding {
		saved, owed = floodSaved*scale*own+min(2*cost, 2*saved), max(mostOwed*scale*own, 2*cost)
	}
	if flooding && seconds(now-t.floodedFrom) < scale {
		owed = max(firstOwed*scale*own, stagger)
	}
	switch {
	case !math.IsNaN(t.balance):
		t.balance += rate*step - float64(t.fresh.Admitted)
	case t.global() <= share:
		proof := min(t.requests*scale/provingRequests, 1)
		t.balance = catchUp * scale * own * proof * proof
	default:
		t.balance = -stagger
	}
	if !flooding && t.global() < 0.8*share { // a debt is then only that of a chance in where it asked
		owed = 0
	}
	t.balance = min(max(t.balance, -owed), saved)
	pass = min(max((rate+t.balance/(catchUp*scale))/max(t.asked, 1e-9), 0), 1)
	budget = max(0, t.balance) + catchUp*scale*own
	if flooding { // which may come in bursts, at every agent at once
		budget = max(budget/3, min(budget, 2*step*own))
	}
	return pass, budget
}

// noteFlood reports whether the tenant has lately asked for far more than its share.
func (t *tenant) noteFlood(now bucket.Micros, scale, share float64) (lately bool) {
	lately = t.floodedAt != 0 && seconds(now-t.floodedAt) < memory*scale
	if t.global() <= 2*share {
		return lately
	}
	t.floodedAt = now
	if !lately {
		t.floodedFrom = now
	}
	return true
}
