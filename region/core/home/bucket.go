// Package home is one bucket as its home sees it. The home is the agent that decides the bucket for its
// region, and that has an account for it with the ledger.
//
// A [Bucket] is pure. Each call takes a [Moment], and the caller provides the locking:
//
//	b := home.New(policy, account)
//	b.Advance(m, policy)
//	if verdict, _ := b.Check(m, cost, 0, false); verdict == home.Admit {
//		b.Spend(m, cost)
//	}
//	receipt, ok := b.Report(m, seq, home.Waiters{}, true, &report) // at each flush
//	b.Hear(m, receipt, &grant)                                     // at each reply
package home

import (
	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

// A Moment is a time on the agent's monotonic clock, with the state of its link.
// No step of the host's clock can reach a lease through it.
type Moment struct {
	Mono bucket.Micros
	*uplink.Link
}

// Wall is the moment in Unix time, by the ledger's clock if there is one.
func (m Moment) Wall() bucket.Micros { return m.Mono + m.Offset }

// Outage reports whether the ledger counts as unreachable.
func (m Moment) Outage() bool { return m.Attached && m.Mono >= m.OutageAt }

// A Bucket decides for one key in one region. In fast mode it spends first and reports afterwards.
//
// Strict mode cannot overspend, forced charges aside, because tokens are set apart before they are spent:
//
//  1. The ledger grants leases only from what is not used, leased or held, in one atomic script. It
//     counts a lease as spent if its home falls silent, so it never grants those tokens again.
//  2. A home admits only while its reservations and the cost fit in its lease (checkStrict). Two
//     homes of one key have two accounts and two leases, so no fault of gossip can spend a token twice.
//  3. A reply replaces the lease, less all that was spent or given back since the report that it
//     answers (catchUp). One that is repeated or overtaken is ignored (Hear).
//  4. A home times a lease from sending the report, on a monotonic clock, and the ledger from its
//     arrival. So the home stops spending first. A local lease ends no later than that (Reserve).
//
// All of that needs Redis to keep what it has acknowledged. For when it does not, see [Bucket.Restore].
type Bucket struct {
	policy  *bucket.Policy
	account wire.AccountID
	// own is the whole limit, charged with this region's usage only. hinted is the
	// part of that usage which another home answers for.
	own    bucket.State
	hinted bucket.Milli
	full   fullSpan
	// former is own under a higher limit, which was last lowered at loweredAt.
	former    bucket.Former
	loweredAt bucket.Micros
	// global is the copy of the ledger's bucket, and nil while the region has the bucket to itself.
	global *globalCopy
	// spare is a dropped copy's memory, kept for the next reply.
	spare *globalCopy
	// outageShare keeps the region to its weight in an outage. It is charged cost / weight.
	outageShare *outageShare
	// reserved is out in local leases. It is not usage until it is settled.
	reserved bucket.Tokens
	// holds is nil unless the bucket has lately had any.
	holds *holding
	// allowance is nil unless the bucket is being shared fairly.
	allowance *allowance

	accounting
	demand demand
}

// An outageShare is the bucket under `outage: share`, while the ledger is away.
type outageShare struct {
	bucket.State
	former bucket.Former
}

// New returns a full bucket.
func New(policy *bucket.Policy, account wire.AccountID) Bucket {
	return Bucket{policy: policy, account: account}
}

// Policy returns the policy last given to Advance.
func (b *Bucket) Policy() *bucket.Policy { return b.policy }

// Reserved returns what is out in local leases.
func (b *Bucket) Reserved() bucket.Tokens { return b.reserved }

// Global reports whether the bucket is shared through a ledger.
func (b *Bucket) Global(m Moment) bool { return m.Attached && !b.policy.Regional }

// clock is the time that own and outageShare run on. Only fixed windows need the date.
func (b *Bucket) clock(m Moment) bucket.Micros {
	if b.policy.Algorithm == bucket.FixedWindow {
		return m.Wall()
	}
	return m.Mono
}

// Advance brings the home up to m, and from then on applies policy, which has
// the bucket's shape. Call it before the other methods.
func (b *Bucket) Advance(m Moment, policy *bucket.Policy) {
	limit, now, window := &b.policy.Limit, b.clock(m), b.own.At
	b.advanceOwn(now)
	if limit.Algorithm == bucket.FixedWindow && b.own.At > window {
		b.before = b.totals.Used
	}
	b.hinted = min(b.hinted, b.own.Used)
	if b.global != nil {
		b.global.advance(m, b.totals == b.acked)
		b.global.loosen(m, b.policy)
	}
	b.unconfirmed = min(b.unconfirmed, b.knownUsed())
	b.advanceOutageShare(m, now)
	b.advanceFormer(m)
	b.advanceAllowance(m)
	if b.holds != nil {
		b.advanceHolding(m)
	}

	if policy == b.policy {
		return
	}
	policy = policy.WithAnchor(b.policy.Anchor) // clients of any anchor may share an overflow bucket
	if !SamePolicy(policy, b.policy) {
		b.change(m, policy)
		b.policy = policy
		b.advanceOutageShare(m, now)
	}
	b.policy = policy
}

func (b *Bucket) sharesInOutage() bool {
	return b.policy.Outage == bucket.OutageShare && !b.policy.Strict
}

// keptToWeight reports whether the outageShare applies. It outlasts another policy, as agents may ask under two by turns.
func (b *Bucket) keptToWeight() bool { return b.outageShare != nil && b.sharesInOutage() }

func (b *Bucket) advanceOutageShare(m Moment, now bucket.Micros) {
	if b.outageShare == nil && !b.sharesInOutage() && !b.lifted(m) || !b.cutOff(m) {
		b.outageShare = nil
		return
	}
	if b.outageShare == nil {
		b.outageShare = new(outageShare)
	}
	b.outageShare.Advance(&b.policy.Limit, now)
	b.outageShare.former.Advance(&b.policy.Limit, now)
}

// cutOff reports whether the ledger is away or has yet to answer. An agent that
// starts inside a partition must not take the first second for normal times.
func (b *Bucket) cutOff(m Moment) bool { return b.Global(m) && (!m.Heard || m.Outage()) }

// unlimited reports whether the bucket admits everything.
func (b *Bucket) unlimited(m Moment) bool { return b.policy.CountOnly || b.lifted(m) }

// lifted reports whether an outage has lifted the limit. A grant that was lifted would pay with what it does not have.
func (b *Bucket) lifted(m Moment) bool {
	return b.policy.Outage == bucket.OutageAllow && !b.policy.Strict && b.Global(m) && m.Outage() && !b.policy.IsCredit()
}

// Spend records an admission. It does not check it.
func (b *Bucket) Spend(m Moment, cost bucket.Tokens) { b.spend(m, b.clock(m), cost) }

// spend gives a sliding window the time at.
func (b *Bucket) spend(m Moment, at bucket.Micros, cost bucket.Tokens) {
	if cost <= 0 {
		return
	}
	if b.own.Used == 0 && b.policy.Algorithm == bucket.TokenBucket {
		b.full.until = m.Mono
	}
	b.note(m)
	b.totals.Used += cost
	b.spentAt = m.Mono

	limit, amount := &b.policy.Limit, cost.Milli()
	if b.lifted(m) { // what passes beyond the limit now is not owed later
		amount = min(amount, max(0, b.own.Available(limit)))
	}
	b.own.SpendFinely(limit, at, amount)
	b.former.Add(amount)
	if b.global != nil {
		if b.allowance != nil && b.global.lease+b.global.share.Of(max(0, b.global.free())) < amount {
			b.allowance.left -= min(amount, b.allowance.left)
		}
		b.global.spend(m, amount, b.policy.Strict)
		b.global.former.Add(amount)
	}
	if b.outageShare != nil {
		if limit.Algorithm != bucket.TokenBucket { // a window keeps its count, should the policy change to `share`
			amount = cost.Milli()
		}
		b.outageShare.Spend(limit, b.clock(m), m.Weight.Gross(amount))
		b.outageShare.former.Add(m.Weight.Gross(amount))
	}
}

// Refund gives tokens back, never past full. A strict home can spend them only once the ledger grants them again.
func (b *Bucket) Refund(m Moment, tokens bucket.Tokens) {
	b.note(m)
	b.totals.Refunded += tokens
	b.lowerOwn(m, b.own.Used-tokens.Milli())
	b.former.Add(-tokens.Milli())
	b.hinted = min(b.hinted, b.own.Used)
	if b.global != nil {
		b.global.refund(tokens.Milli())
		b.global.former.Add(-tokens.Milli())
	}
	if b.outageShare != nil {
		b.outageShare.Refund(m.Weight.Gross(tokens.Milli()))
		b.outageShare.former.Add(-m.Weight.Gross(tokens.Milli()))
	}
}

// NextWindowAsk returns when to ask so as to reach the ledger early in the next fixed window, or 0 for
// other limits. Grants that are made within a round trip of a window's end come too late to be spent.
func (b *Bucket) NextWindowAsk(m Moment) bucket.Micros {
	if b.policy.Algorithm != bucket.FixedWindow {
		return 0
	}
	return b.own.At - m.Offset - m.RoundTrip/4
}

// LocalTTL is the longest life of a local lease.
const LocalTTL = 100 * bucket.Millisecond

// A Reservation is tokens that are set apart for a local lease.
type Reservation struct {
	tokens bucket.Tokens
	// TTL never passes the end of a fixed window, or of a strict home's own lease.
	TTL    bucket.Micros
	window bucket.Micros
}

// Reserve sets apart tokens that Check or Left allowed.
func (b *Bucket) Reserve(m Moment, tokens bucket.Tokens) Reservation {
	b.reserved += tokens
	r := Reservation{tokens: tokens, TTL: LocalTTL}
	if b.policy.Algorithm == bucket.FixedWindow {
		r.window = b.own.At
		r.TTL = min(r.TTL, r.window-m.Wall())
	}
	if b.policy.Strict && b.global != nil {
		r.TTL = max(0, min(r.TTL, b.global.expires-m.Mono))
	}
	return r
}

// Settle ends a reservation, of which used was spent.
func (b *Bucket) Settle(m Moment, r Reservation, used bucket.Tokens) {
	b.reserved -= r.tokens
	used = min(used, r.tokens)
	if used > 0 && r.window != 0 && r.window < b.own.At { // it belongs to a window that is over
		b.note(m)
		b.totals.Used, b.before = b.totals.Used+used, b.before+used
		return
	}
	b.Spend(m, used)
}

// Refilled reports whether the home knows no more than a new one would.
func (b *Bucket) Refilled() bool {
	return b.holds == nil && b.own.Used == 0 && b.former.Used == 0 && (b.global == nil || b.global.state.Used+b.global.former.Used == 0) && (b.outageShare == nil || b.outageShare.Used == 0)
}

// OverHalfLeft reports whether over half of the bucket is left, as far as is known.
func (b *Bucket) OverHalfLeft() bool { return 2*(b.knownUsed()+b.allHeld()) < b.policy.Burst.Milli() }

// HasUsed reports whether the region is known to have spent so much of the bucket.
func (b *Bucket) HasUsed(tokens bucket.Tokens) bool { return b.own.Used.Ceil() >= tokens }

// Share returns the home's weight among the regions that are using the bucket.
func (b *Bucket) Share(m Moment) bucket.Share {
	switch {
	case b.keptToWeight():
		return m.Weight
	case b.global != nil:
		return b.global.share
	}
	return bucket.Whole
}

// knownUsed is the consumption of all regions, as far as is known.
func (b *Bucket) knownUsed() bucket.Milli {
	if b.global == nil {
		return b.own.Used
	}
	return max(b.own.Used, b.global.used())
}
