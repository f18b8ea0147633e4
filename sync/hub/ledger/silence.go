package ledger

import (
	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// silentAfter is three missed heartbeats.
	silentAfter = 300 * bucket.Millisecond
	// targetSpan is the least demand that a target covers, which turns it back into a rate.
	targetSpan = 250 * bucket.Millisecond
)

// attendToSilent sets aside the shares of cut-off regions, and expires other silent homes.
func (s *settlement) attendToSilent() {
	for i := range s.accounts {
		a := &s.accounts[i]
		switch {
		case !a.active:
		case s.cutOff(a):
			s.setAside(a)
		case s.now-a.seen > wire.LeaseTTL:
			s.expire(a)
		}
		if a.heldUntil != 0 && s.now > a.heldUntil {
			s.lapse(a)
		}
	}
}

// cutOff reports whether a fast home fell silent together with its whole
// region, and so is probably still spending.
func (s *settlement) cutOff(a *account) bool {
	silence := s.now - a.seen
	if a.strict || a.target == 0 || silence <= silentAfter || silence >= s.round.Reclaim {
		return false
	}
	region := s.region(a)
	return !region.Drained && s.now-region.HeardAt > silentAfter && region.HeardAt-a.seen <= wire.LeaseTTL
}

func (s *settlement) region(a *account) wire.Region {
	for _, region := range s.round.Regions {
		if region.Name == a.region {
			return region
		}
	}
	return wire.Region{}
}

// setAside spends a cut-off home's lease on its behalf. The pace is bounded by
// its demand and by refill, so a dead agent cannot burn a monthly quota.
func (s *settlement) setAside(a *account) {
	span := s.now - max(a.seen, a.asideAt)
	amount := min(a.lease, s.limit.Refill(span), bucket.MulDiv(a.target, int64(span), int64(targetSpan)))
	if amount <= 0 {
		return
	}
	s.state.Spend(&s.limit, s.now, amount)
	s.noteSpender(a.id)
	a.lease, a.aside, a.asideAt = a.lease-amount, min(a.aside+amount, bucket.MaxUsed), s.now
	// After a longer silence the first report back may be an old one, which proves nothing unspent.
	if s.limit.Period > s.round.Reclaim || s.now-a.seen <= wire.LeaseTTL {
		a.returnable += amount
	}
}

// expire ends a silent home's lease. A strict one is presumed spent as far as it was told.
func (s *settlement) expire(a *account) {
	a.strand()
	if a.told > 0 {
		s.presumeSpent(a, a.told, a.seen+wire.LeaseTTL)
	} else if s.limit.Period > s.round.Reclaim { // otherwise refill undoes what was set aside soon enough
		s.state.Forgive(a.returnable)
		a.aside, a.returnable = max(a.aside-a.returnable, 0), 0
	}
	a.deactivate()
}

// presumeSpent charges what a silent home could spend until a time. If the bucket has been idle since, refill has paid for some.
func (s *settlement) presumeSpent(a *account, amount bucket.Milli, until bucket.Micros) {
	a.aside, a.asideAt, a.writtenOff = amount, until, 0
	s.spilled = min(s.spilled, s.limit.Refill(s.now-until))
	a.returnable, s.spilled = max(0, amount-s.spilled), max(0, s.spilled-amount)
	s.state.Spend(&s.limit, until, a.returnable)
	s.noteSpender(a.id)
}

// settleAside returns how much of a returning home's usage was charged in its
// absence, and gives back the rest. A strict home gets that as lease, since
// this report may be an old one, made before it was spent.
func (s *settlement) settleAside(a *account, fresh bucket.Milli) (paid bucket.Milli) {
	paid = min(fresh, a.aside)
	unspent := min(a.aside-paid, a.returnable, s.state.Used)
	formerly := min(a.aside-paid-unspent, a.writtenOff)
	s.state.Forgive(unspent)
	s.former.Add(-formerly)
	if a.strict {
		a.lease, a.told = a.lease+unspent+formerly, a.told+unspent+formerly
	}
	a.aside, a.returnable, a.writtenOff = 0, 0, 0
	return paid
}
