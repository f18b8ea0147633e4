package home

import (
	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// heldMargin is how long the ledger keeps what is held past its last deadline, so that a home's word of the end comes first.
	heldMargin = wire.LeaseTTL
	// lifeMemory is how long a home expects more holds as long as the longest that it was asked for.
	lifeMemory = 2 * bucket.Second
	// heldRetry is the wait suggested when only the end of a hold can help.
	heldRetry = bucket.Second
	// replyLife is how long a strict home denies for what others hold, rather than ask the ledger again.
	replyLife = 50 * bucket.Millisecond
)

// A holding is what holds have set apart in a bucket. That is no usage: it does not refill, and no window's end frees it.
//
// Invariant: in strict mode, a hold is taken out of the lease, and is granted or prolonged only up to covered.
// Until then the ledger keeps both from other homes, even if this one falls silent.
type holding struct {
	// here is what is held now, and acked what was as of the last report that was answered. None of it lasts beyond until.
	here, acked bucket.Tokens
	until       bucket.Micros
	// life is the longest that a hold was lately asked to last, at askedAt.
	life, askedAt bucket.Micros
	// reported is the end that the last report gave. Replies to batches from coveredFrom on raise covered to theirs.
	reported, covered bucket.Micros
	coveredFrom       int64
	// others is what other accounts hold, at most until othersUntil, as of othersAt on the ledger's clock.
	others                bucket.Tokens
	othersUntil, othersAt bucket.Micros
	// inherited is what an earlier run's account still holds for this one. While dormant, nothing has changed since.
	inherited wire.Booking
	dormant   bool
	// leased means that the last reply had a strict lease. The ledger takes that for holds unless it hears more, even once it has lapsed here.
	leased bool
}

func (b *Bucket) holding() *holding {
	if b.holds == nil {
		b.holds = new(holding)
	}
	return b.holds
}

// Held returns what holds have set apart here.
func (b *Bucket) Held() bucket.Tokens {
	if b.holds == nil {
		return 0
	}
	return b.holds.here
}

// Account returns the home's account with the ledger.
func (b *Bucket) Account() wire.AccountID { return b.account }

// held returns what is held here, and by other homes.
func (b *Bucket) held() (here, elsewhere bucket.Milli) {
	h := b.holds
	if h == nil {
		return 0, 0
	}
	return min(h.here, bucket.MaxTokens).Milli(), max(0, h.others-h.inherited.Used).Milli()
}

func (b *Bucket) inheritedHolds() bucket.Tokens {
	if b.holds == nil {
		return 0
	}
	return b.holds.inherited.Used
}

func (b *Bucket) allHeld() bucket.Milli {
	here, elsewhere := b.held()
	return here + elsewhere
}

func (b *Bucket) advanceHolding(m Moment) {
	h := b.holds
	// No notice would tell of the end of what leaves over half.
	untold := m.Wall()-h.othersAt > shareLife && !m.Outage() && 2*(b.knownUsed()+h.others.Milli()) < b.policy.Burst.Milli()
	if m.Mono >= h.othersUntil || untold {
		h.others = 0
	}
	if h.here+h.acked+h.others+h.inherited.Used == 0 && m.Mono-h.askedAt > lifeMemory && !h.leased && !b.Unanswered() {
		b.holds = nil
	}
}

// Covers reports whether a hold may last for life from now. If not, the next report asks for that.
func (b *Bucket) Covers(m Moment, life bucket.Micros) bool {
	if !b.policy.Strict || !b.Global(m) {
		return true
	}
	h := b.holding()
	if life >= h.life || m.Mono-h.askedAt > lifeMemory/2 {
		h.life, h.askedAt = life, m.Mono
	}
	covers := m.Mono+life <= h.covered
	b.changed, h.dormant = b.changed || !covers, false
	return covers
}

// Hold sets apart tokens that Check and Covers allowed, until a time. With none it prolongs a hold.
func (b *Bucket) Hold(m Moment, tokens bucket.Tokens, until bucket.Micros) {
	h := b.holding()
	b.note(m)
	h.here, h.until, h.dormant = h.here+tokens, max(h.until, until), false
	if !b.policy.Strict || !b.Global(m) {
		h.askedAt = m.Mono
	}
	if b.global != nil {
		b.global.moveLease(-tokens.Milli())
	}
}

// Adopt takes on a hold that another home has granted. Covers then says when the ledger knows of it.
func (b *Bucket) Adopt(m Moment, tokens bucket.Tokens, until bucket.Micros) {
	b.Hold(m, tokens, until)
	h := b.holds
	h.others, h.reported, h.covered, h.coveredFrom = max(0, h.others-tokens), 0, 0, b.sentSeq+1
}

// InheritHold takes on a hold that an earlier run's account still has at the ledger.
func (b *Bucket) InheritHold(m Moment, from wire.AccountID, tokens bucket.Tokens, until bucket.Micros) {
	h := b.holding()
	if h.here == 0 {
		h.inherited, h.dormant = wire.Booking{Account: from}, true
	}
	if h.inherited.Account == from && b.Global(m) {
		h.inherited.Used += tokens
	}
	h.here, h.until = h.here+tokens, max(h.until, until)
}

// DisinheritHold undoes InheritHold, in a bucket that has yet to be used.
func (b *Bucket) DisinheritHold(tokens bucket.Tokens) {
	h := b.holds
	h.here, h.inherited.Used = h.here-tokens, max(0, h.inherited.Used-tokens)
}

// Unhold ends a hold of tokens, and spends cost. As after a refund, a strict home must be granted the rest again.
func (b *Bucket) Unhold(m Moment, tokens, cost bucket.Tokens) {
	h, covered := b.holds, min(tokens, cost)
	b.note(m)
	h.here, h.dormant = h.here-tokens, false
	if h.here == 0 {
		h.until = 0
	}
	if b.policy.Strict && b.Global(m) {
		b.totals.Released += tokens - covered
	}
	if b.global != nil {
		b.global.moveLease(covered.Milli())
	}
	b.Spend(m, cost)
}

// moveLease adds to the lease, or takes from it as far as it goes.
func (g *globalCopy) moveLease(amount bucket.Milli) {
	amount = max(amount, -g.lease)
	g.lease, g.leased = g.lease+amount, g.leased+amount
}

// Await counts what the bucket's last home held, for as long as those holds take to move here.
func (b *Bucket) Await(m Moment, held bucket.Tokens) {
	if held > 0 {
		h := b.holding()
		h.others, h.othersUntil, h.othersAt = max(h.others, held), max(h.othersUntil, m.Mono+heldMargin), max(h.othersAt, m.Wall()-m.RoundTrip)
	}
}

// reportHeld fills in what a report, and its receipt, say of holds.
func (b *Bucket) reportHeld(m Moment, report *wire.Report, receipt *Receipt) {
	h := b.holds
	receipt.held = h.here
	if h.dormant {
		return
	}
	until := h.until
	if b.policy.Strict && m.Mono-h.askedAt <= lifeMemory && !b.sticky.Has(wire.Closing) {
		until = max(until, m.Mono+h.life)
	}
	if until != 0 {
		until = max(until, m.Mono) + heldMargin
		report.Held = wire.Held{Tokens: min(h.here, bucket.MaxTokens), For: until - m.Mono}
	}
	if until < h.reported {
		h.covered, h.coveredFrom = min(h.covered, until), receipt.seq
	}
	if h.inherited.Used > 0 {
		report.Inherited = wire.Booking{Account: h.inherited.Account, Used: min(h.inherited.Used, bucket.MaxTokens)}
	}
	h.reported, receipt.heldUntil, receipt.inherits = until, until, h.inherited.Used > 0
}

// expectsCover reports whether the last report asked for as long as holds want now.
func (b *Bucket) expectsCover() bool {
	return b.holds == nil || b.holds.reported >= b.holds.askedAt+b.holds.life || b.holds.life == 0
}

func (b *Bucket) hearHeld(m Moment, receipt Receipt, grant *wire.Grant) {
	if b.holds == nil && grant.Held.Tokens == 0 {
		return
	}
	h := b.holding()
	if receipt.inherits {
		h.inherited, h.othersAt = wire.Booking{}, 0
	}
	if grant.KeepsHolds && receipt.seq >= h.coveredFrom {
		h.covered = receipt.heldUntil
	}
	h.leased = grant.KeepsHolds && b.policy.Strict && grant.Lease >= bucket.One
	if !h.dormant && h.inherited.Used == 0 {
		h.acked = receipt.held
	}
	h.learn(m.Mono, grant.Held, grant.View.At)
}

// noticeHeld takes in what a notice says that all accounts hold.
func (b *Bucket) noticeHeld(m Moment, n *wire.Notice, heardAt bucket.Micros) {
	switch {
	case b.holds == nil && n.Held.Tokens == 0:
	case b.Unanswered(): // it cannot tell how much of that is its own
		b.changed = true
	default:
		h := b.holding()
		h.learn(heardAt, wire.Held{Tokens: max(0, n.Held.Tokens-h.acked), For: n.Held.For}, n.View.At)
		b.advanceHolding(m)
	}
}

func (h *holding) learn(heardAt bucket.Micros, others wire.Held, at bucket.Micros) {
	if at >= h.othersAt {
		h.others, h.othersUntil, h.othersAt = others.Tokens, heardAt+others.For, at
	}
}

// heldWait is the least wait to suggest for a cost that does not fit beside what is held.
func (b *Bucket) heldWait(m Moment, cost bucket.Tokens) bucket.Micros {
	h := b.holds
	if h == nil || b.allHeld() == 0 || max(cost, 1).Milli()+b.allHeld() <= b.policy.Burst.Milli() {
		return 0
	}
	last := h.until
	if h.others > 0 {
		last = max(last, h.othersUntil)
	}
	return min(max(last-m.Mono, bucket.Millisecond), heldRetry)
}

func (h *holding) appendPacked(dst []byte, at bucket.Micros) []byte {
	return appendGroup(dst, []int64{
		int64(h.here), int64(h.here - h.acked), relative(h.until, at), relative(h.askedAt, at), relative(h.reported, at), relative(h.covered, at),
		int64(h.life), h.coveredFrom, int64(h.others), relative(h.othersUntil, at), relative(h.othersAt, at),
		h.inherited.Account.Boot, h.inherited.Account.Incarnation, int64(h.inherited.Used), flag(h.dormant), flag(h.leased),
	})
}

func (h *holding) unpack(packed []byte, at bucket.Micros) []byte {
	var g [16]int64
	packed = readGroup(packed, g[:])
	*h = holding{
		here: bucket.Tokens(g[0]), acked: bucket.Tokens(g[0] - g[1]), until: absolute(g[2], at), askedAt: absolute(g[3], at),
		reported: absolute(g[4], at), covered: absolute(g[5], at), life: bucket.Micros(g[6]), coveredFrom: g[7],
		others: bucket.Tokens(g[8]), othersUntil: absolute(g[9], at), othersAt: absolute(g[10], at),
		inherited: wire.Booking{Account: wire.AccountID{Boot: g[11], Incarnation: g[12]}, Used: bucket.Tokens(g[13])}, dormant: g[14] != 0, leased: g[15] != 0,
	}
	return packed
}
