package wire

import "github.com/quotasync/quotasync/bucket"

// An Ask requests a local lease from a bucket's home.
type Ask struct {
	ID     int64
	Key    string
	Policy *bucket.Policy
	// Least is the smallest grant of use, Firm what requests are waiting for, and
	// Most that plus a batch. With none of them it is a peek.
	Least, Firm, Most bucket.Tokens
	// Demand is the cost of the requests seen since the last message, denied ones included.
	Demand bucket.Tokens
	// Hint is the consumption that another home last told of, for one that is new to the bucket.
	Hint bucket.Milli
}

// An Answer replies to an Ask.
type Answer struct {
	ID int64
	// Parked means that a strict home awaits the ledger, and will answer again.
	Parked bool
	// Lease names the Tokens granted, if any. They last TTL from the asking.
	Lease  int64
	Tokens bucket.Tokens
	TTL    bucket.Micros
	// Outcome counts the firm part of the grant as spent. A denial may be repeated
	// for TTL. Beside a grant, a denial is of the firm part that was not granted.
	Outcome bucket.Outcome
}

// A Settlement ends a local lease.
type Settlement struct {
	Lease        int64
	Used, Demand bucket.Tokens
}

// An Adjustment charges or refunds a bucket whatever is left in it.
type Adjustment struct {
	Key    string
	Policy *bucket.Policy
	Delta  bucket.Tokens
}

// A Snapshot is what a home knows of a bucket. Its times are Unix time by the home's clock.
type Snapshot struct {
	Key    string
	Policy *bucket.Policy
	At     bucket.Micros
	// Own is the region's consumption. Hinted is the part of it that another home answers for.
	Own    bucket.State
	Hinted bucket.Milli
	// Pool is the global bucket, if other regions use it.
	Pool *View
	// KnownAt is when the ledger last confirmed all of it, or 0.
	KnownAt bucket.Micros
	// ConfirmedAt stands in for KnownAt if the ledger had by then confirmed all but Unconfirmed of the consumption.
	ConfirmedAt bucket.Micros
	Unconfirmed bucket.Milli
	// Bookings go with the confirmed consumption.
	Bookings []Booking
	// Held is what holds have set apart, which their ids' homes are about to move.
	Held bucket.Tokens
}

// A PeerMessage passes between agents of one region. One of its fields is set.
type PeerMessage struct {
	Ask      *Ask
	Answer   *Answer
	Settle   *Settlement
	Adjust   *Adjustment
	Handover *Snapshot
	// Ping is the sender's time, which Pong returns.
	Ping, Pong bucket.Micros
	// Leaving means that the sender is stopping, and is nobody's home. With a
	// Handover, it means that it will be once all are sent. It may also go with a Call.
	Leaving bool
	Call    *Call
	Result  *Result
	// Cancel is the serial of a call whose caller has stopped waiting.
	Cancel   int64
	Asking   *Asking
	Terms    *Terms
	Spending *Spending
	Recall   *Recall
}

// Append appends the encoded message to dst.
func (m *PeerMessage) Append(dst []byte) []byte { return encode(dst, kindPeer, m.fields) }

// Decode replaces m with the message in data.
func (m *PeerMessage) Decode(data []byte) error {
	*m = PeerMessage{}
	return decode(data, kindPeer, m.fields)
}

func (m *PeerMessage) fields(c *coder) {
	optional(c, "ask", &m.Ask, func(a *Ask) {
		c.id("id", &a.ID)
		c.bucket(&a.Key, &a.Policy)
		c.tokens("least", &a.Least)
		c.tokens("firm", &a.Firm)
		c.tokens("most", &a.Most)
		c.tokens("demand", &a.Demand)
		c.amount("hint", &a.Hint)
	})
	optional(c, "answer", &m.Answer, func(a *Answer) {
		c.id("id", &a.ID)
		c.flag("parked", &a.Parked)
		c.id("lease", &a.Lease)
		c.tokens("tokens", &a.Tokens)
		c.span("ttl", &a.TTL)
		c.outcome(&a.Outcome)
	})
	optional(c, "settlement", &m.Settle, func(s *Settlement) {
		c.id("lease", &s.Lease)
		c.tokens("used", &s.Used)
		c.tokens("demand", &s.Demand)
	})
	optional(c, "adjustment", &m.Adjust, func(a *Adjustment) {
		c.bucket(&a.Key, &a.Policy)
		number(c, "delta", &a.Delta, -bucket.MaxTokens, bucket.MaxTokens)
	})
	optional(c, "handover", &m.Handover, c.snapshot)
	c.time("ping", &m.Ping)
	c.time("pong", &m.Pong)
	c.flag("leaving", &m.Leaving)
	blanket := m.Spending != nil || m.Recall != nil
	fair := m.Asking != nil || m.Terms != nil || blanket
	if c.added(m.Call != nil || m.Result != nil || m.Cancel != 0 || fair) {
		optional(c, "call", &m.Call, c.call)
		optional(c, "result", &m.Result, c.result)
		c.id("cancel", &m.Cancel)
	}
	if c.added(fair) {
		optional(c, "asking", &m.Asking, c.asking)
		optional(c, "terms", &m.Terms, c.terms)
	}
	if c.added(blanket) {
		optional(c, "spending", &m.Spending, c.spending)
		optional(c, "recall", &m.Recall, c.recall)
	}
}

// outcome ends its group.
func (c *coder) outcome(o *bucket.Outcome) {
	number(c, "reason", &o.Reason, 0, bucket.ReasonBan)
	c.tokens("remaining", &o.Remaining)
	c.span("retry after", &o.RetryAfter)
	c.span("reset", &o.Reset)
	if c.added(o.Held > 0) {
		c.tokens("held", &o.Held)
	}
}

func (c *coder) bucket(key *string, policy **bucket.Policy) {
	c.text("key", key, maxKey)
	if c.reading {
		*policy = new(bucket.Policy)
	}
	c.group("policy", func() { c.policy(*policy) })
	if c.reading {
		_, (*policy).Anchor = bucket.CutAnchor(*key)
	}
}

func (c *coder) snapshot(s *Snapshot) {
	c.bucket(&s.Key, &s.Policy)
	c.time("snapshot time", &s.At)
	c.state(&s.Own, bucket.MaxFineLog)
	c.amount("hinted", &s.Hinted)
	optional(c, "pool", &s.Pool, c.view)
	c.time("known at", &s.KnownAt)
	if c.added(s.ConfirmedAt > 0 || len(s.Bookings) > 0 || s.Held > 0) {
		c.time("confirmed at", &s.ConfirmedAt)
		c.amount("unconfirmed", &s.Unconfirmed)
	}
	c.bookings(&s.Bookings, s.Held > 0)
	if c.added(s.Held > 0) {
		c.tokens("held", &s.Held)
	}
}
