package ledger

import (
	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

const rolloutDebt = bucket.Second / 2

// binds reports whether an account's limit is fresh enough to hold the others to.
func (s *settlement) binds(a *account) bool {
	return a.active && !a.idle && s.now-a.seen <= wire.LimitLife
}

// enforceTightest adopts the lowest limit among the homes that are being asked, who differ
// during a rollout. With none, the record keeps its own.
func (s *settlement) enforceTightest(reporter *account, reported *bucket.Limit) {
	tightest, found := s.limit, false
	consider := func(count, burst bucket.Tokens) {
		if found {
			count, burst = min(count, tightest.Count), min(burst, tightest.Burst)
		}
		tightest.Count, tightest.Burst, found = count, burst, true
	}
	if !s.report.Flags.Has(wire.Idle | wire.Replayed) {
		consider(reported.Count, reported.Burst)
	}
	for i := range s.accounts {
		if a := &s.accounts[i]; a != reporter && s.binds(a) {
			consider(a.count, a.burst)
		}
	}
	if tightest.Count == s.count && tightest.Burst == s.burst {
		return
	}
	before := s.state.Used
	s.state.Change(&s.limit, &tightest, max(0, s.now-s.updated), &s.former)
	if s.limit.Algorithm == bucket.TokenBucket {
		s.changeRate(before, &tightest)
	}
	s.limit, s.count, s.burst = tightest, tightest.Count, tightest.Burst
	s.writeOff(before - s.state.Used)
}

// changeRate keeps the balance from before a raise, or brings it back.
func (s *settlement) changeRate(before bucket.Milli, to *bucket.Limit) {
	if to.Count > s.count && before > s.slower.used {
		s.slower = slower{s.count, before}
	} else if s.slower.used > 0 && to.Count <= s.slower.count {
		if used := min(s.slower.used, to.Burst.Milli()); used > s.state.Used {
			s.state.Used = used
			s.noteSpender(severalSpenders)
		}
		s.slower = slower{}
	}
}

// loosest returns a limit that allowed all that this settlement can charge: the
// report's usage, and the strict leases that may expire.
func (s *settlement) loosest(reported *bucket.Limit) bucket.Limit {
	loosest := formerLimit(s.report)
	loosest.Count, loosest.Burst = max(loosest.Count, reported.Count), max(loosest.Burst, reported.Burst)
	for i := range s.accounts {
		loosest.Burst = max(loosest.Burst, min(s.accounts[i].told.Floor(), bucket.MaxTokens))
	}
	return loosest
}

// excuse keeps what was charged since before from putting a token bucket into debt, if a higher limit allowed it.
func (s *settlement) excuse(before bucket.Milli, reported, loosest *bucket.Limit) {
	charged := s.state.Used - before
	s.former.Add(charged)
	if s.slower.used > 0 && (charged < 0 || reported.Count <= s.slower.count) {
		s.slower.add(charged)
	}
	ceiling := s.burst.Milli()
	if !s.limit.Covers(reported) { // a rollout may last, and its usual overshoot is still repaid
		ceiling += s.limit.Refill(rolloutDebt)
	}
	excess := s.state.Used - max(before, ceiling)
	if s.limit.Algorithm != bucket.TokenBucket || excess <= 0 || s.limit.Covers(loosest) {
		return
	}
	s.former.Keep(loosest, &s.state)
	s.state.Used -= excess
	s.writeOff(excess)
}

// writeOff keeps what has left the balance from being given back to a silent home out of it as
// well. A negative amount has come back from the former balance.
func (s *settlement) writeOff(amount bucket.Milli) {
	for i := range s.accounts {
		a := &s.accounts[i]
		moved := max(min(amount, a.returnable), -a.writtenOff)
		a.returnable, a.writtenOff, amount = a.returnable-moved, a.writtenOff+moved, amount-moved
	}
}

func (s *slower) add(amount bucket.Milli) {
	s.used = min(s.used+amount, bucket.MaxUsed)
	if s.used <= 0 {
		*s = slower{}
	}
}

// advanceFormer forgets the former limits once nothing weighs under them.
func (s *settlement) advanceFormer() {
	slow := bucket.Limit{Count: s.slower.count, Period: s.limit.Period}
	s.slower.add(-slow.Refill(max(0, s.now-s.updated)))
	s.former.At = min(s.former.At, s.now)
	s.former.Advance(&s.limit, s.now)
	if s.former.Used == 0 {
		s.former = bucket.Former{}
	}
}
