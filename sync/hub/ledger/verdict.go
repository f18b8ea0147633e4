package ledger

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// A Verdict is the outcome of settling one report.
type Verdict struct {
	Grant wire.Grant
	// Notify means that other regions should get a notice, with Rivals and FullIn.
	Notify bool
	Rivals bucket.Share
	FullIn bucket.Micros
	// Aside is the part of the view's usage that is only presumed, for homes that fell silent under asideDoubt ago.
	Aside bucket.Milli
	// Created means that the report made the record.
	Created bool
	// Dormant are the accounts that may soon be retired.
	Dormant []Dormant
	// Problem is the cause of a failure, where one is known.
	Problem string
}

func (v *Verdict) notice(report *wire.Report) wire.Notice {
	n := wire.Notice{Key: report.Key, View: v.Grant.View, Rivals: v.Rivals, FullIn: v.FullIn, RefundedAt: v.Grant.RefundedAt}
	n.Held = wire.Held{Tokens: min(v.Grant.Held.Tokens+report.Held.Tokens, bucket.MaxTokens), For: max(v.Grant.Held.For, report.Held.For)}
	n.FullIn = max(n.FullIn, n.Held.For)
	if report.Limit.IsQuota() {
		n.Bookings = append(slices.Clip(v.Grant.Bookings), wire.Booking{Account: report.Account, Used: report.Totals.Used})
	}
	return n
}

// level is how low a bucket has run.
type level int64

const (
	levelAmple level = iota
	levelLow         // half or less is left
	levelEmpty
)

const (
	// noticeEvery spaces a bucket's notices, except when it reaches a lower level.
	noticeEvery = bucket.Second
	// refundNoticeEvery is shorter, since until then a client that has room is denied.
	refundNoticeEvery = 250 * bucket.Millisecond
	// asideDoubt is how long a silent home is expected back to say what it has spent.
	asideDoubt = 10 * bucket.Minute
)

// An announcement says whether other regions get a notice now, or else how soon the home must report for one.
type announcement struct {
	notify   bool
	reportIn bucket.Micros
}

// verdict answers the reporter from the settled record. It has no twin: workers apply it to what the script stored.
func (s *settlement) verdict(reporter *account, announced announcement, created bool) Verdict {
	v := Verdict{
		Grant: wire.Grant{
			Status:     wire.Settled,
			View:       wire.View{At: s.now, Count: s.count, Burst: s.burst},
			Lease:      reporter.lease,
			Leased:     s.leased(),
			Alone:      s.spender == wire.AccountID{} || s.spender == reporter.id,
			Short:      reporter.lease < reporter.target,
			RefundedAt: s.refundedAt,
			ReportIn:   announced.reportIn,
		},
		FullIn:  s.state.UntilFull(&s.limit, s.now),
		Notify:  announced.notify,
		Created: created,
	}
	v.Grant.View.State.Set(&s.state)
	if reporter.strict {
		v.Grant.Lease = reporter.told
	}

	held, heldUntil := s.held()
	if elsewhere := held - reporter.holding(); elsewhere > 0 {
		v.Grant.Held = wire.Held{Tokens: min(elsewhere.Ceil(), bucket.MaxTokens), For: min(heldUntil-s.now, bucket.Day)}
	}
	v.Grant.KeepsHolds = reporter.heldUntil != 0

	own, others := s.weightOf(reporter), s.rivalsOf(reporter)
	for i := range s.accounts {
		a := &s.accounts[i]
		if s.now-a.seen < asideDoubt {
			v.Aside = min(v.Aside+a.aside, s.state.Used)
		}
		if s.limit.IsQuota() && a != reporter && a.totals.Used != 0 {
			v.Grant.Bookings = append(v.Grant.Bookings, wire.Booking{Account: a.id, Used: a.totals.Used})
		}
		if retires(&s.limit) && !a.active && a.holding() == 0 {
			v.Dormant = append(v.Dormant, Dormant{a.id, a.neededFinal(s.now), a.seen})
		}
		if a != reporter && a.claims() {
			v.Grant.Alone = v.Grant.Alone && a.totals.Used == 0 && (a.strict || a.need == 0) // a fast home has a need if requests wait in line
		}
	}
	v.Grant.Share = max(1, bucket.Share(own*int64(bucket.Whole)/(own+others)))
	v.Rivals = bucket.Share((own + others) / weightScale)
	return v
}

// announce sets the record's expiry, and decides on a notice. burst is what the bucket's level is judged by.
func (s *settlement) announce(reporter *account, burst bucket.Tokens) (a announcement) {
	var told bucket.Milli
	knownElsewhere := s.noticeAt != 0 || s.limit.IsQuota() && !reporter.strict // any agent may have prefetched it
	for i := range s.accounts {
		told += s.accounts[i].told
		knownElsewhere = knownElsewhere || s.accounts[i].region != reporter.region
	}
	held, heldUntil := s.held()
	if !reporter.strict || held > 0 { // a plain check of a cap asks nothing of the ledger
		a.notify, a.reportIn = s.notice(burst, held)
	}
	s.freed = s.freed && knownElsewhere && !a.notify
	if knownElsewhere && s.refundedAt > s.noticeAt || s.freed {
		a.notify, a.reportIn = s.noticeRefund()
	}
	s.freed = s.freed && !a.notify
	s.prolong(min(told+held, bucket.MaxUsed), heldUntil)
	return a
}

// notice decides whether to send one now, or else how soon one will be due.
func (s *settlement) notice(burst bucket.Tokens, held bucket.Milli) (notify bool, dueIn bucket.Micros) {
	left, reached := (burst.Milli() - s.state.Used - held).Floor(), levelAmple
	if left == 0 {
		reached = levelEmpty
	} else if 2*left <= burst {
		reached = levelLow
	}
	dueIn = s.noticeAt + noticeEvery - s.now
	switch {
	case reached == levelAmple || !s.unnoticed:
		if dueIn <= 0 {
			s.noticeLevel = min(s.noticeLevel, reached)
		}
		return false, 0
	case reached <= s.noticeLevel && dueIn > 0:
		return false, dueIn
	}
	s.noticeAt, s.noticeLevel, s.unnoticed = s.now, reached, false
	return true, 0
}

// rearmNotice has a sliding window that has freed tokens get a notice as soon as it is empty again. It carries no debt, so a token
// that two regions take is never repaid. Its log frees at most bucket.MaxLog times a period, which for a long one is about once a second.
func (s *settlement) rearmNotice(usedBefore bucket.Milli) {
	if s.limit.Algorithm == bucket.SlidingWindow && s.limit.Period >= bucket.Minute && s.state.Used < usedBefore {
		s.noticeLevel = min(s.noticeLevel, levelLow)
	}
}

// noticeRefund is notice for a refund or the end of holds, which other regions' copies lack.
func (s *settlement) noticeRefund() (notify bool, dueIn bucket.Micros) {
	dueIn = s.noticeAt + refundNoticeEvery - s.now
	if dueIn > 0 {
		return false, dueIn
	}
	s.noticeAt = s.now
	return true, 0
}

// prolong keeps the record until it would be full with every strict lease and hold spent.
// It never shortens its life: a home that missed a refund would take the
// early expiry for a loss, and restore what was refunded.
func (s *settlement) prolong(told bucket.Milli, heldUntil bucket.Micros) {
	fullIn := s.state.UntilFull(&s.limit, s.now)
	if told > 0 {
		switch {
		case s.limit.Algorithm == bucket.FixedWindow:
			fullIn = s.state.At - s.now
		case s.limit.Algorithm == bucket.SlidingWindow:
			fullIn = s.limit.Period
		case s.count > 0:
			fullIn += min(bucket.MulDiv(s.limit.Period, int64(told), int64(s.count.Milli())), bucket.MaxWait)
		}
	}
	if s.limit.Algorithm == bucket.FixedWindow && heldUntil >= s.state.At {
		fullIn += s.limit.Period
	}
	keep := grace + max(0, heldUntil-s.now)
	if len(s.accounts) > 1 {
		keep += sharedGrace - grace
	}
	s.until = max(s.until, s.now+fullIn+keep)
}
