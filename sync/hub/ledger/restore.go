package ledger

import (
	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// noteGap marks what a quota had used as the ledger's history broke, at its first report since.
func (s *settlement) noteGap() {
	if !s.limit.IsQuota() || s.updated >= s.round.Since {
		return
	}
	s.gap = gap{s.updated, s.round.Since, max(s.state.Used, s.former.Used)}
	for i := range s.accounts {
		s.accounts[i].restored = s.accounts[i].totals.Used
	}
}

// restore puts back consumption that the home was told of and the record has lost.
func (s *settlement) restore(a *account, opened bool) {
	r := s.report
	missed := wire.Gain(r.Acked.Used, a.totals.Used)
	catchUp(&a.totals.Used, r.Acked.Used)
	catchUp(&a.totals.Released, r.Acked.Released)
	catchUp(&a.totals.Refunded, r.Acked.Refunded)
	if s.limit.IsQuota() && opened {
		a.restored = a.totals.Used
	} else if s.limit.IsQuota() {
		a.restored = (a.restored + missed) & wire.MaxID
	}
	if r.KnownAt <= s.resetAt || s.limit.Algorithm == bucket.FixedWindow && r.Window != s.state.At {
		return
	}
	behind := missed > 0 || opened && r.Acked.Used != 0 && !retires(&s.limit)
	// A home may hear of a loss late. What it was told since is still here, unless it was set aside and has been given back.
	doubted := r.Flags.Has(wire.Restoring) && r.KnownAt <= s.round.Since
	var lost bucket.Milli
	adds := true
	switch {
	case r.KnownAt < s.born: // what the record has had since, or since any gap, came later, so the two add up
		lost = r.Known - max(s.restored, s.gap.used)
		s.restored = max(s.restored, r.Known)
	case s.gap.from < r.KnownAt && r.KnownAt < s.gap.to:
		lost = r.Known - s.gap.used
	case s.refundedAt <= r.KnownAt && (behind || doubted || s.updated < r.KnownAt):
		lost, adds = r.Known-max(s.state.Used, s.former.Used), false // the holder may know it under the former limit
	}
	if lost <= 0 {
		return
	}
	if r.KnownAt < s.gap.to {
		s.gap.used = min(s.gap.used+lost, bucket.MaxUsed)
	}
	if s.limit.IsQuota() && adds {
		// The home's own part may have been charged again too, by a report that left before the last reply came.
		lost -= catchUp(&a.restored, r.Acked.Used)
	}
	if s.limit.IsQuota() {
		lost -= s.takeBookings(adds)
	}
	if lost > 0 {
		s.state.Spend(&s.limit, min(r.KnownAt, s.now), lost)
		s.noteSpender(severalSpenders)
	}
}

// takeBookings raises other accounts to the totals that the restored figure includes, so that their homes
// are not charged for those again. If the figure adds to the record, it returns how much they have been already.
func (s *settlement) takeBookings(adds bool) (again bucket.Milli) {
	for _, booking := range s.report.Bookings {
		i := s.find(booking.Account)
		if i < 0 && len(s.accounts) < maxAccounts {
			s.accounts = append(s.accounts, account{
				id: booking.Account, seen: s.now, totals: wire.Totals{Used: booking.Used}, restored: booking.Used, replayedAt: s.now,
			})
		} else if i >= 0 {
			other := &s.accounts[i]
			unbooked := wire.Gain(booking.Used, other.totals.Used)
			other.totals.Used, other.restored = (other.totals.Used+unbooked)&wire.MaxID, (other.restored+unbooked)&wire.MaxID
			// A rollback brings back leases too, and what has been spent of one must not be presumed spent again.
			spent := min(min(unbooked, bucket.MaxUsed.Floor()).Milli(), other.told)
			other.lease, other.told = other.lease-spent, other.told-spent
			if unbooked > 0 {
				other.replayedAt = s.now
			}
			if adds {
				again = min(again+catchUp(&other.restored, booking.Used), bucket.MaxUsed)
			}
		}
	}
	return again
}
