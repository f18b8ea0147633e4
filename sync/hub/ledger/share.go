package ledger

import "github.com/quotasync/quotasync/bucket"

// A fast home can owe debtSpan of its share's refill by itself. More than that
// falls on everyone, which repays a cold flood in seconds. Under a small limit
// it can owe leastDebt, if that refills in longDebtSpan.
const (
	debtSpan     = bucket.Second
	longDebtSpan = 3 * bucket.Second
	leastDebt    = 10 * bucket.One
)

// weightScale keeps precision when a region's weight is split among its homes.
const weightScale = 100

// rebalance shares what is free, and decides what the reporter is told.
func (s *settlement) rebalance(reporter *account, replayed bool) {
	for i := range s.accounts {
		a := &s.accounts[i]
		a.lease = min(a.lease, a.target)
		if a.lease < 0 {
			a.lease = max(a.lease, -s.mostDebt(a))
		}
		if a.strict {
			a.lease = max(a.lease, a.told)
		}
	}
	s.reclaimShortfall()
	s.pour()
	if reporter.strict && !replayed { // a journal cannot spend a lease, which would be charged when it expired
		s.fillNeed(reporter)
		// A home can do nothing with part of a cost, and once told it cannot be moved.
		// But a target that is met covers all the costs that wait, whatever their sizes.
		unit := max(reporter.need, bucket.One)
		if reporter.lease >= reporter.target {
			unit = bucket.One
		}
		reporter.told = max(reporter.told, reporter.lease-reporter.lease%unit)
	}
}

func (s *settlement) mostDebt(a *account) bucket.Milli {
	if s.limit.Algorithm == bucket.FixedWindow {
		return 0
	}
	own, others := s.weightOf(a), s.rivalsOf(a)
	share := bucket.MulDiv(s.limit.Refill(debtSpan), own, own+others)
	return min(max(share, min(leastDebt, s.limit.Refill(longDebtSpan))), bucket.MaxUsed/maxAccounts)
}

// rivalsOf is the weight of the other accounts that compete for tokens.
func (s *settlement) rivalsOf(a *account) (weight int64) {
	for i := range s.accounts {
		if other := &s.accounts[i]; other != a && other.claims() {
			weight += s.weightOf(other)
		}
	}
	return weight
}

func (s *settlement) free() bucket.Milli {
	held, _ := s.held()
	return s.state.Available(&s.limit) - s.leased() - held
}

// reclaimShortfall takes back leases that the bucket no longer covers.
func (s *settlement) reclaimShortfall() {
	shortfall := -s.free()
	for i := 0; i < len(s.accounts) && shortfall > 0; i++ {
		a := &s.accounts[i]
		taken := max(0, min(shortfall, a.lease-a.told))
		a.lease, shortfall = a.lease-taken, shortfall-taken
	}
}

// pour shares what is free among the accounts below target by weight, until
// they are full or it is gone: weighted max-min fairness.
func (s *settlement) pour() {
	for filled := true; filled; {
		filled = false
		free, weights := s.free(), int64(0)
		for i := range s.accounts {
			if a := &s.accounts[i]; a.lease < a.target {
				weights += s.weightOf(a)
			}
		}
		if free <= 0 {
			return
		}
		for i := range s.accounts {
			if a := &s.accounts[i]; a.lease < a.target {
				a.lease = min(a.target, a.lease+bucket.MulDiv(free, s.weightOf(a), weights))
				filled = filled || a.lease == a.target
			}
		}
	}
}

// weightOf is an account's part of its region's weight. A drained region keeps
// the least possible, so it has only what the others leave.
func (s *settlement) weightOf(a *account) int64 {
	if s.region(a).Drained {
		return 1
	}
	holders := int64(1)
	for i := range s.accounts {
		if other := &s.accounts[i]; other != a && other.claims() && other.region == a.region {
			holders++
		}
	}
	return max(1, int64(a.weight)*weightScale/holders)
}

// fillNeed completes the reporter's need from the fragments that other strict
// homes cannot use either, if it is its turn. Credit repays the donors, so
// turns follow the weights.
func (s *settlement) fillNeed(reporter *account) {
	missing := reporter.need - reporter.lease
	if missing <= 0 {
		return
	}
	loose := max(s.free(), 0)
	for i := range s.accounts {
		if a := &s.accounts[i]; a != reporter && a.fragment() > 0 {
			if a.need > 0 && a.lease+a.credit > reporter.lease+reporter.credit {
				return
			}
			loose += a.fragment()
		}
	}
	if loose < missing {
		return
	}
	missing -= max(s.free(), 0)
	reporter.lease = reporter.need
	for i := 0; i < len(s.accounts) && missing > 0; i++ {
		if a := &s.accounts[i]; a != reporter {
			taken := min(missing, a.fragment())
			a.lease, missing = a.lease-taken, missing-taken
			a.credit = min(a.credit+taken, s.limit.Burst.Milli())
			reporter.credit = max(reporter.credit-taken, -s.limit.Burst.Milli())
		}
	}
}

// fragment is the part of a strict lease that is untold, and too small to tell.
func (a *account) fragment() bucket.Milli {
	if !a.strict || a.lease-a.told >= max(a.need, bucket.One) {
		return 0
	}
	return a.lease - a.told
}
