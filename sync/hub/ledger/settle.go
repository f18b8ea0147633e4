package ledger

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// This file, restore.go, change.go, held.go, silence.go, share.go and verdict.go are the Go twins of the Lua
// files of the same names. A property test on Redis holds the two equal.

// A Round is what every report of one batch is settled under.
type Round struct {
	Batch   *wire.Batch
	Regions []wire.Region
	// Reclaim is how long a silent region's share stays set aside.
	Reclaim bucket.Micros
	// BeatAt is when the batch's heartbeat was recorded, and Since where the ledger's unbroken history begins.
	BeatAt, Since bucket.Micros
	// Barred, unless nil, says of each report whether it may make no new record.
	Barred []bool
}

func (r *Round) bars(report int) bool { return r.Barred != nil && r.Barred[report] }

// A settlement applies one report to its record.
type settlement struct {
	*record
	round  *Round
	report *wire.Report
	now    bucket.Micros
	// limit has the report's shape and the record's count and burst.
	limit bucket.Limit
	// spilled is the refill since the record's last change that found a token bucket full.
	spilled bucket.Milli
}

// ledgerLimit is the report's limit as the ledger keeps it.
func ledgerLimit(report *wire.Report) bucket.Limit {
	if report.Flags.Has(wire.Strict) {
		return *report.Limit
	}
	return report.Limit.Widened()
}

// formerLimit is the report's former limit as the ledger kept it.
func formerLimit(report *wire.Report) bucket.Limit {
	former := *report
	former.Limit = &bucket.Limit{Count: report.FormerCount, Burst: report.FormerBurst, Period: report.Limit.Period}
	return ledgerLimit(&former)
}

// settle applies a report to r, which is empty for a new bucket. It changes
// nothing unless the verdict's status is Settled.
func (r *record) settle(now bucket.Micros, round *Round, report *wire.Report) Verdict {
	known := r.find(report.Account)
	replayed := report.Flags.Has(wire.Replayed)
	if known >= 0 && !replayed && round.Batch.Seq <= r.accounts[known].seq {
		return Verdict{}
	}
	if known < 0 && r.born != 0 && retires(report.Limit) && round.BeatAt != 0 && now-round.BeatAt > retireAfter {
		return Verdict{} // its account may have been retired since the heartbeat found the batch not to be final
	}
	s := settlement{record: r, round: round, report: report, now: now, limit: ledgerLimit(report)}
	if known < 0 && !s.makeRoom() {
		return Verdict{Grant: wire.Grant{Status: wire.Failed}}
	}
	reported := s.limit
	count, burst := reported.Count, reported.Burst
	created := r.born == 0
	if created {
		r.born, r.count, r.burst = now, count, burst
	}
	s.limit.Count, s.limit.Burst = r.count, r.burst
	s.advance()
	if !created {
		s.noteGap()
	}
	s.dropIdleAccounts()

	a, opened := s.open()
	// Other regions may have had no notice of a bucket that is low only under this limit.
	s.unnoticed = s.unnoticed || burst < max(s.burst, a.burst)
	s.enforceTightest(a, &reported)
	before, loosest := s.state.Used, s.loosest(&reported)
	s.restore(a, opened)
	a = &r.accounts[r.find(report.Account)] // which may have moved
	s.charge(a, opened)
	if !replayed {
		a.seq, a.seen, a.active, a.idle = round.Batch.Seq, now, true, report.Flags.Has(wire.Idle)
		// A report that was held up, say by a frozen Redis, must not hide how late the next one's usage is.
		if sentAt := round.Batch.SentAt; !a.strict && sentAt > 0 && now-sentAt > wire.LeaseTTL {
			a.seen = sentAt
		}
		a.region, a.weight, a.count, a.burst, a.replayedAt = round.Batch.Region, round.Batch.Weight, count, burst, 0
		a.target, a.need = report.Target, report.Need.Milli()
		if !a.strict { // its rule has turned fast, and it would never give the lease back
			a.told = 0
		}
	} else {
		a.replayedAt = now
		a.active = a.active || a.told > 0 // a journal may lack the last usage, so this lease must expire again
	}
	if report.Flags.Has(wire.Closing) {
		a.deactivate()
	}
	s.attendToSilent()
	s.excuse(before, &reported, &loosest)
	s.rebalance(a, replayed)
	r.updated = now
	return s.verdict(a, s.announce(a, min(burst, s.burst)), created)
}

// advance brings the record up to now.
func (s *settlement) advance() {
	if s.now < s.updated { // the clock was set back, and must not hold up refill or expiry
		if s.limit.Algorithm == bucket.TokenBucket {
			s.state.At = s.now
		}
		s.noticeAt = min(s.noticeAt, s.now)
		for i := range s.accounts {
			a := &s.accounts[i]
			a.seen, a.asideAt = min(a.seen, s.now), min(a.asideAt, s.now)
		}
	}
	windowEnd := s.state.At
	rolled := s.limit.Algorithm == bucket.FixedWindow && s.now >= windowEnd
	if s.limit.Algorithm == bucket.TokenBucket && s.now > s.updated {
		refill := s.limit.Refill(s.now - s.updated)
		s.spilled = max(0, refill-s.state.Used)
		s.restored, s.gap.used = max(0, s.restored-refill), max(0, s.gap.used-refill) // as in what homes know of them
	}
	before := s.state.Used
	s.state.Advance(&s.limit, s.now)
	s.rearmNotice(before)
	s.realign()
	s.advanceFormer()
	if s.state.Used == 0 {
		s.spender = wire.AccountID{}
	}
	if s.state.Used == 0 && !s.limit.IsQuota() { // or a repeat would put back what was since refunded
		s.restored = 0
	}
	// What was set aside and has since refilled cannot be given back too.
	weighing, formerly := s.state.Used, max(0, s.former.Used-s.state.Used)
	for i := range s.accounts {
		a := &s.accounts[i]
		if rolled {
			a.strand()
			if a.heldUntil < windowEnd {
				a.held, a.heldUntil = 0, 0
			}
			a.lease, a.told, a.aside = 0, 0, 0
		}
		if s.limit.Algorithm == bucket.SlidingWindow && s.now >= a.asideAt+s.limit.Period {
			a.returnable = 0
		}
		a.returnable = min(a.returnable, weighing)
		a.writtenOff = min(a.writtenOff, formerly)
		weighing, formerly = weighing-a.returnable, formerly-a.writtenOff
	}
}

// dropIdleAccounts forgets accounts whose usage no longer weighs.
func (s *settlement) dropIdleAccounts() {
	keep := grace
	if s.state.Used > 0 {
		keep += s.limit.Period
		if s.limit.Algorithm == bucket.TokenBucket && s.limit.Count > 0 {
			keep = grace + min(bucket.MulDiv(s.limit.Period, int64(s.limit.Burst), int64(s.limit.Count)), bucket.MaxWait)
		}
		if s.limit.Calendar != bucket.NoCalendar {
			keep += s.limit.Period // a calendar window may be longer than its nominal period
		}
	}
	s.accounts = slices.DeleteFunc(s.accounts, func(a account) bool {
		return !a.active && a.holding() == 0 && a.id != s.report.Account && s.now-a.seen > keep
	})
}

// makeRoom reports whether another account fits, dropping one if need be.
func (s *settlement) makeRoom() bool {
	if len(s.accounts) < maxAccounts {
		return true
	}
	oldest := -1
	for i := range s.accounts {
		a := &s.accounts[i]
		gone := !a.active || a.told == 0 && s.now-a.seen > s.round.Reclaim // no report has come to expire it
		if gone && a.holding() == 0 && (oldest < 0 || a.seen < s.accounts[oldest].seen) {
			oldest = i
		}
	}
	if oldest >= 0 {
		s.accounts = slices.Delete(s.accounts, oldest, oldest+1)
	}
	return oldest >= 0
}

// open returns the report's account. A new one starts at the acknowledged
// totals, or an expired record would be charged its home's whole history.
func (s *settlement) open() (a *account, opened bool) {
	if i := s.find(s.report.Account); i >= 0 {
		return &s.accounts[i], false
	}
	s.accounts = append(s.accounts, account{
		id: s.report.Account, region: s.round.Batch.Region, weight: s.round.Batch.Weight, seen: s.now,
	})
	a = &s.accounts[len(s.accounts)-1]
	a.totals = wire.Totals{
		Used:     s.report.Acked.Used & wire.MaxID,
		Released: s.report.Acked.Released & wire.MaxID,
		Refunded: s.report.Acked.Refunded & wire.MaxID,
	}
	return a, true
}

// catchUp raises a stored total to a reported one, and returns the gain.
func catchUp(stored *bucket.Tokens, reported bucket.Tokens) bucket.Milli {
	gain := wire.Gain(reported, *stored)
	*stored = (*stored + gain) & wire.MaxID
	return min(gain, bucket.MaxUsed.Floor()).Milli()
}

// charge books what is new in the report.
func (s *settlement) charge(a *account, opened bool) {
	r := s.report
	fresh := catchUp(&a.totals.Used, r.Totals.Used)
	released := catchUp(&a.totals.Released, r.Totals.Released)
	refund := catchUp(&a.totals.Refunded, r.Totals.Refunded)
	a.strict = r.Flags.Has(wire.Strict)

	if taken := s.hold(a); a.strict { // holds come out of the lease, and go back into it as they end
		released += taken
	}

	live := r.Live
	if s.limit.Algorithm == bucket.FixedWindow {
		switch { // a window that is over takes its usage with it
		case r.Window < s.state.At:
			fresh, refund, live = 0, 0, 0
		case r.Window == s.state.At:
			fresh = min(fresh, min(wire.Gain(r.Totals.Used, r.Before), bucket.MaxUsed.Floor()).Milli())
		}
	}
	owed := fresh - s.settleAside(a, fresh)
	// Past refill has paid for late usage. Not so in strict, where only a
	// forgotten account proves that its lease was charged long ago.
	if r.Flags.Has(wire.Late) && (opened || !a.strict && s.now-a.seen > wire.LeaseTTL) {
		owed = min(owed, live+refund)
	}

	spentAt := s.now - r.Age
	if sentAt := s.round.Batch.SentAt; !a.strict && sentAt > 0 {
		spentAt = min(sentAt, s.now) - r.Age
	}
	beforeReset := s.resetAt > 0 && s.round.Batch.SentAt > 0 && s.round.Batch.SentAt-r.Age < s.resetAt
	if owed > 0 && !beforeReset {
		s.state.Spend(&s.limit, max(spentAt, 0), owed)
		s.noteSpender(a.id)
	}
	if refund > 0 {
		// The refund may have come before some of the usage, and stopped at full.
		s.state.Refund(min(refund, s.state.Used-min(live, owed)))
		s.refundedAt = s.now
	}
	if a.active || !r.Flags.Has(wire.Replayed) {
		a.lease = min(max(a.lease-owed-released, -bucket.MaxUsed), bucket.MaxUsed)
		a.told = min(max(a.told-owed-released, 0), bucket.MaxUsed)
	}
}
