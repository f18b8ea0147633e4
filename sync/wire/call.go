package wire

import "github.com/quotasync/quotasync/bucket"

// A Step is what a Call asks of another agent.
type Step uint8

// The steps. The first three go to an id's home, and the rest to the home of the claims' buckets.
const (
	// Forward has the operation carried out.
	Forward Step = iota
	// Give hands a Hold over to its id's new home, and Fetch asks the last home for it.
	Give
	Fetch
	// Take sets the claims apart or, for a check, spends them. What the id has there already is only prolonged.
	Take
	// Retake is a Take that the sender has asked of this agent before.
	Retake
	// Keep is Take for a hold that is open, and so does not ask whether there is room.
	Keep
	// End frees all that the id has there, and charges the claims.
	End
	// Expire is End, but not before the latest deadline that any agent has given the id there.
	Expire
	// Drop frees what the id has of the claims' buckets.
	Drop
	// Spend charges the claims, and frees what the id has of their buckets alone.
	Spend
)

// A Call asks an agent of the region to take a step for an id, or for a check that may wait in line.
type Call struct {
	Serial int64
	Step   Step
	bucket.Call
	// Hops counts the agents that have forwarded it.
	Hops int64
	// Sender is the hash of the name of an agent that fetches. It may be too new for gossip to have told of it.
	Sender  uint64
	Claims  []bucket.Claim
	Tallies []bucket.Tally
	Hold    *Hold
}

// A Result answers a Call.
type Result struct {
	Serial int64
	// Again means that nothing was done, since the buckets have moved.
	Again                            bool
	Allowed, Found, Repeat, Conflict bool
	Outcomes                         []bucket.Outcome
	Hold                             *Hold
}

// A HoldState says what has become of an id. With no bit set, the agent has only some parts of its hold.
type HoldState uint8

// The bits of a HoldState.
const (
	// Homed means that the agent answers for the id.
	Homed HoldState = 1 << iota
	Ended
	Committed
	Adjusted
	// FoundByCommit and FoundByRelease say which call ended the hold.
	FoundByCommit
	FoundByRelease
	// Missed marks an id that was released where it was unknown. That ends a hold which turns up later, and does not bar a new one.
	Missed
)

// Has reports whether any of bits is set.
func (s HoldState) Has(bits HoldState) bool { return s&bits != 0 }

// A Hold is what an agent knows of an id.
type Hold struct {
	ID    bucket.ID
	State HoldState
	// Left is how long after At, a Unix time, it expires or is forgotten.
	At, Left bucket.Micros
	// Room is the hash of the rules that its first call met.
	Room uint64
	// Figures are those of the hold, and EndFigures those of the commit or adjustment.
	Figures, EndFigures uint32
	// Claim, Remaining and Reset are what a repeat is told.
	Claim     int
	Remaining bucket.Tokens
	Reset     bucket.Micros
	// Parts are what is set apart or, once it has ended, what its expiry charged.
	Parts []HoldPart
	// Tallies are billed if it expires.
	Tallies []bucket.Tally
}

// A HoldPart is what a hold has of one bucket.
type HoldPart struct {
	Key    string
	Policy *bucket.Policy
	Tokens bucket.Tokens
	// Keeper is the hash of the name of the agent that has set it apart. Account is set if that is the sender.
	Keeper  uint64
	Account AccountID
}

// Held is what is set apart in a bucket, and the longest that any of it may stay so.
type Held struct {
	Tokens bucket.Tokens
	For    bucket.Micros
}

func (c *coder) held(h *Held) {
	c.tokens("held", &h.Tokens)
	number(c, "held for", &h.For, 0, bucket.Day)
}

func (c *coder) call(call *Call) {
	c.id("serial", &call.Serial)
	number(c, "step", &call.Step, 0, Spend)
	number(c, "operation", &call.Op, 0, bucket.OpLook)
	c.digest(&call.ID)
	c.figures(&call.Figures)
	number(c, "ttl", &call.TTL, 0, 2*bucket.MaxTTL)
	number(c, "patience", &call.Patience, 0, bucket.MaxPatience)
	number(c, "grace", &call.Grace, 0, bucket.MaxTTL)
	c.id("hops", &call.Hops)
	c.hash("sender", &call.Sender)
	list(c, "claims", &call.Claims, maxItems, func(claim *bucket.Claim) {
		key := string(claim.Key)
		c.bucket(&key, &claim.Policy)
		if c.reading {
			claim.Key = []byte(key)
		}
		number(c, "cost", &claim.Cost, -bucket.MaxTokens, bucket.MaxTokens+1)
		number(c, "role", &claim.Role, 0, bucket.Alternative)
	})
	c.tallies(&call.Tallies)
	optional(c, "hold", &call.Hold, c.hold)
	if c.added(call.Spends) {
		c.flag("spends", &call.Spends)
	}
}

func (c *coder) result(r *Result) {
	c.id("serial", &r.Serial)
	c.flag("again", &r.Again)
	c.flag("allowed", &r.Allowed)
	c.flag("found", &r.Found)
	c.flag("repeat", &r.Repeat)
	c.flag("conflict", &r.Conflict)
	list(c, "outcomes", &r.Outcomes, maxItems, c.outcome)
	optional(c, "hold", &r.Hold, c.hold)
}

func (c *coder) hold(h *Hold) {
	c.digest(&h.ID)
	number(c, "state", &h.State, 0, 2*Missed-1)
	c.time("time", &h.At)
	number(c, "time left", &h.Left, 0, 2*bucket.MaxTTL)
	c.hash("room", &h.Room)
	c.figures(&h.Figures)
	c.figures(&h.EndFigures)
	number(c, "claim", &h.Claim, 0, maxItems-1)
	c.tokens("remaining", &h.Remaining)
	c.span("reset", &h.Reset)
	list(c, "parts", &h.Parts, maxItems, func(p *HoldPart) {
		c.bucket(&p.Key, &p.Policy)
		c.tokens("tokens", &p.Tokens)
		c.hash("keeper", &p.Keeper)
		if c.added(p.Account != AccountID{}) {
			c.account(&p.Account)
		}
	})
	c.tallies(&h.Tallies)
}

// tallies are only ever those that an expiry bills.
func (c *coder) tallies(all *[]bucket.Tally) {
	list(c, "tallies", all, maxItems, func(t *bucket.Tally) {
		key := string(t.Key)
		c.text("key", &key, maxKey)
		c.tokens("cost", &t.Cost)
		zone := t.Zone.String()
		c.text("time zone", &zone, maxName)
		if c.reading {
			t.Key, t.Zone, t.ChargeExpired = []byte(key), loadZone(zone), true
			c.check(t.Zone != nil, "time zone", "is unknown")
		}
		if c.added(t.Credit != 0 || t.Plan != "" || t.Cycle != bucket.Cycle{}) {
			c.tokens("credit", &t.Credit)
			c.text("plan", &t.Plan, maxKey)
			number(c, "calendar", &t.Cycle.Calendar, 0, bucket.Years)
			number(c, "period", &t.Cycle.Period, 0, bucket.MaxPeriod)
			number(c, "anchor", &t.Cycle.Anchor, -1<<62, 1<<62)
		}
	})
}

func (c *coder) digest(id *bucket.ID) {
	text := string(id[:])
	c.text("id", &text, len(id))
	if c.reading {
		c.check(copy(id[:], text) == len(id), "id", "is cut short")
	}
}

func (c *coder) figures(figures *uint32) {
	wide := int64(*figures)
	number(c, "figures", &wide, 0, 1<<32-1)
	if c.reading {
		*figures = uint32(wide)
	}
}

func (c *coder) hash(field string, hash *uint64) {
	signed := int64(*hash)
	number(c, field, &signed, -1<<63, 1<<63-1)
	if c.reading {
		*hash = uint64(signed)
	}
}
