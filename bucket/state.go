package bucket

import "slices"

// A State is what has been spent under a limit. The zero value is a full bucket.
//
// It holds consumption, not level, so a changed count or burst keeps what was
// used: see [State.Change]. Call Advance before any other method.
type State struct {
	Used Milli
	// At is a token bucket's last refill, or a fixed window's end.
	At Micros
	// Carry is a token bucket's refill short of a Milli, in parts per Period.
	Carry int64
	// Log is a sliding window's spending, oldest first. It sums to Used.
	Log []Spending
}

// Spending is an entry in a sliding window. It is freed one period after At.
type Spending struct {
	At     Micros
	Amount Milli
}

// A sliding window is exact up to as many entries as it has slots. Beyond that,
// entries within one slot of the period merge and take the later time, which
// frees them a little late and never early.
const (
	logSlots     = 32
	fineLogSlots = 512
)

// MaxLog and MaxFineLog bound a sliding window's entries under Spend and SpendFinely, whatever its limit.
const (
	MaxLog     = 2*logSlots + 2
	MaxFineLog = 2*fineLogSlots + 2
)

// Advance frees what the limit has given back by now. An earlier now frees nothing.
func (s *State) Advance(l *Limit, now Micros) {
	switch l.Algorithm {
	case TokenBucket:
		if now <= s.At {
			return
		}
		if s.Used > 0 {
			refill, carry := mulAddDiv(int64(now-s.At), int64(l.Count.Milli()), s.Carry, int64(l.Period))
			s.Used, s.Carry = max(0, s.Used-Milli(refill)), carry
		}
		if s.Used == 0 {
			s.Carry = 0
		}
		s.At = now
	case FixedWindow:
		if now >= s.At {
			s.Used, s.At = 0, l.WindowEnd(now)
		} else if s.At-now > 2*l.Period { // the clock was set back
			s.At = l.WindowEnd(now)
		}
	case SlidingWindow:
		freed := 0
		for ; freed < len(s.Log) && s.Log[freed].At+l.Period <= now; freed++ {
			s.Used -= s.Log[freed].Amount
		}
		s.Log = slices.Delete(s.Log, 0, freed)
	}
}

// Available returns what may be spent. It is negative in debt.
func (s *State) Available(l *Limit) Milli { return l.Burst.Milli() - s.Used }

// Spend records consumption, into debt if need be. Only a sliding window heeds
// at, which may lie in the past.
func (s *State) Spend(l *Limit, at Micros, amount Milli) { s.spend(l, at, amount, logSlots) }

// SpendFinely is Spend for a state that is not sent at every flush. A busy
// sliding window then loses 0.2% of its limit to merging, not 3%.
func (s *State) SpendFinely(l *Limit, at Micros, amount Milli) { s.spend(l, at, amount, fineLogSlots) }

func (s *State) spend(l *Limit, at Micros, amount Milli, slots int) {
	amount = min(amount, MaxUsed-s.Used)
	if amount <= 0 {
		return
	}
	s.Used += amount
	if l.Algorithm == SlidingWindow {
		s.log(l, Spending{at, amount}, slots)
	}
}

func (s *State) log(l *Limit, entry Spending, slots int) {
	next := len(s.Log)
	for next > 0 && s.Log[next-1].At > entry.At {
		next--
	}
	slot := l.Period/Micros(slots) + 1
	crowded, full := len(s.Log) >= slots, len(s.Log) >= 2*slots+2
	switch {
	case next < len(s.Log) && (full || crowded && s.Log[next].At/slot == entry.At/slot):
		s.Log[next].Amount += entry.Amount
	case next > 0 && (full || s.Log[next-1].At == entry.At || crowded && s.Log[next-1].At/slot == entry.At/slot):
		s.Log[next-1] = Spending{entry.At, s.Log[next-1].Amount + entry.Amount}
	default:
		s.Log = slices.Insert(s.Log, next, entry)
	}
}

// Refund undoes the newest spending, never past full.
func (s *State) Refund(amount Milli) {
	amount = min(max(amount, 0), s.Used)
	s.Used -= amount
	for amount > 0 && len(s.Log) > 0 {
		last := &s.Log[len(s.Log)-1]
		taken := min(amount, last.Amount)
		amount -= taken
		last.Amount -= taken
		if last.Amount == 0 {
			s.Log = s.Log[:len(s.Log)-1]
		}
	}
}

// Forgive undoes the oldest spending, never past full. Unlike Refund it is safe
// when the time of the spending to undo is not known.
func (s *State) Forgive(amount Milli) {
	amount = min(max(amount, 0), s.Used)
	s.Used -= amount
	gone := 0
	for ; gone < len(s.Log) && s.Log[gone].Amount <= amount; gone++ {
		amount -= s.Log[gone].Amount
	}
	s.Log = slices.Delete(s.Log, 0, gone)
	if len(s.Log) > 0 {
		s.Log[0].Amount -= amount
	}
}

// Wait returns how long until want is available, if nothing else is spent. It
// is Never when want exceeds the burst or nothing refills.
func (s *State) Wait(l *Limit, now Micros, want Milli) Micros {
	short := want - s.Available(l)
	switch {
	case short <= 0:
		return 0
	case short > s.Used || l.Count == 0:
		return Never
	case l.Algorithm == FixedWindow:
		return s.At - now
	case l.Algorithm == SlidingWindow:
		for _, entry := range s.Log {
			short -= entry.Amount
			if short <= 0 {
				return entry.At + l.Period - now
			}
		}
		return Never
	}
	// The ceiling of (short*Period - Carry) / rate, arranged to stay positive.
	rate := int64(l.Count.Milli())
	wait, _ := mulAddDiv(int64(short)-1, int64(l.Period), int64(l.Period)-s.Carry+rate-1, rate)
	return min(Micros(wait)+s.At-now, MaxWait)
}

// UntilFull returns how long until nothing is used. It is 0 for a bucket that never refills.
func (s *State) UntilFull(l *Limit, now Micros) Micros {
	return max(0, s.Wait(l, now, l.Burst.Milli()))
}

// Reset returns the time until the bucket is full, or until its fixed window ends.
func (s *State) Reset(l *Limit, now Micros) Micros {
	if l.Algorithm == FixedWindow {
		return s.At - now
	}
	return s.UntilFull(l, now)
}

// Set makes s a copy of other that shares no memory with it.
func (s *State) Set(other *State) {
	s.Used, s.At, s.Carry = other.Used, other.At, other.Carry
	s.Log = append(s.Log[:0], other.Log...)
}

// Shift moves the state's times by delta, to carry it between clocks. A fixed
// window is always in Unix time, and stays.
func (s *State) Shift(l *Limit, delta Micros) {
	if l.Algorithm == TokenBucket {
		s.At += delta
	}
	for i := range s.Log {
		s.Log[i].At += delta
	}
}
