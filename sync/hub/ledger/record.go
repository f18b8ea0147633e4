package ledger

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// grace keeps a record, and an account, past the time when it stops mattering,
	// so that a late repeat of a report is still recognised.
	grace = 10 * bucket.Second
	// sharedGrace replaces grace for a record with several accounts. Their shares
	// then outlive an outage, and the regions do not each start with a whole burst.
	sharedGrace = bucket.Minute
	// maxAccounts bounds a record. Beyond it, the longest silent inactive account
	// is dropped; if all are active, the newcomer's report fails.
	maxAccounts = wire.MaxAccounts
)

// severalSpenders is a record's spender when more than one account's usage is in it.
var severalSpenders = wire.AccountID{Boot: -1}

// A record is the ledger's state of one bucket. lua/ledger/record.lua has the same fields.
//
// Invariant: unless usage was forced or the limit lowered, the leases told to
// strict homes and their holds sum to no more than is available.
type record struct {
	state bucket.State
	// count and burst are the limit in force.
	count, burst bucket.Tokens
	// born, updated and until are the record's creation, last change and expiry.
	born, updated, until bucket.Micros
	// spender is the one account that has spent since the bucket was last full.
	spender    wire.AccountID
	refundedAt bucket.Micros
	// restored is the most that homes have put back from before born.
	restored bucket.Milli
	// noticeAt and noticeLevel describe the last notice. unnoticed means usage since.
	noticeAt    bucket.Micros
	noticeLevel level
	unnoticed   bool
	accounts    []account
	// resetAt is when an operator last cleared it, or 0. Nothing from before is restored or charged.
	resetAt bucket.Micros
	// former is a token bucket under a higher limit than the one in force.
	former bucket.Former
	// gap is the last break in the ledger's history that a quota has met.
	gap gap
	// slower is a token bucket under a lower rate than the one in force.
	slower slower
	// freed means that holds have ended in a low bucket since the last notice.
	freed bool
}

// A slower is the balance under a rate that was raised. It counts again if that rate returns, so that
// an agent which still has a higher limit cannot refill the bucket for those that have the lower.
type slower struct {
	count bucket.Tokens
	used  bucket.Milli
}

// A gap is a span in which the record has no change. A home that was told of one in it proves that Redis lost writes.
type gap struct {
	from, to bucket.Micros
	// used is the part of the consumption that is from before the gap's end: what the record had then, or was given back since.
	used bucket.Milli
}

// An account is one home's standing in a record.
type account struct {
	id     wire.AccountID
	region string
	weight bucket.Share
	strict bool
	// active accounts take part in sharing. The rest only recognise old reports.
	active       bool
	seq          int64
	seen         bucket.Micros
	totals       wire.Totals
	count, burst bucket.Tokens

	lease, target, need bucket.Milli
	// told is the part of a strict lease that the home may know of, which cannot be taken back.
	told bucket.Milli
	// credit is what a strict account has yielded to others' needs, less what it has had from them.
	credit bucket.Milli

	// aside is what was charged on a silent home's behalf, last at asideAt.
	// returnable is the part of it that still lowers the balance.
	aside, returnable bucket.Milli
	asideAt           bucket.Micros
	// writtenOff is the part of aside that a lower limit has left in the former balance only.
	writtenOff bucket.Milli
	// idle means that its last report had the flag of that name.
	idle bool
	// replayedAt is when another run spoke for it, from a journal or a booking, or 0 if its own has since.
	replayedAt bucket.Micros
	// restored is a quota's used total less what reports have been charged since a loss.
	restored bucket.Tokens
	// held is what the home's holds have set apart, which lasts whether or not the account is active. passed is the part that a later run has taken on.
	held, passed bucket.Milli
	// heldUntil is when the last of them ends, or of those that the lease may go into. It is 0 if there are none.
	heldUntil bucket.Micros
}

// claims reports whether the account competes for tokens.
func (a *account) claims() bool { return a.active && a.target > 0 }

// deactivate takes the account out of sharing.
func (a *account) deactivate() {
	a.active, a.lease, a.target, a.need, a.told, a.credit = false, 0, 0, 0, 0, 0
}

func (r *record) find(id wire.AccountID) int {
	return slices.IndexFunc(r.accounts, func(a account) bool { return a.id == id })
}

// leased is the sum of all leases. Debts count against it, so that a debtor repays its own.
func (r *record) leased() (sum bucket.Milli) {
	for i := range r.accounts {
		sum += r.accounts[i].lease
	}
	return sum
}

// noteSpender records whose usage has entered the bucket.
func (r *record) noteSpender(id wire.AccountID) {
	if r.spender != (wire.AccountID{}) && r.spender != id {
		id = severalSpenders
	}
	r.spender, r.unnoticed = id, true
}

// reset is the twin of lua/ledger/reset.lua.
func (r *record) reset(now, memory bucket.Micros) {
	r.state, r.former, r.slower = bucket.State{At: r.state.At}, bucket.Former{}, slower{}
	r.spender, r.restored, r.noticeAt, r.noticeLevel, r.unnoticed = wire.AccountID{}, 0, 0, levelAmple, false
	r.gap.used = 0
	r.resetAt, r.refundedAt, r.updated, r.until = now, now, now, max(r.until, now+memory)
	for i := range r.accounts {
		a := &r.accounts[i]
		a.lease, a.aside, a.returnable = max(a.lease, 0), 0, 0
	}
}

func (r *record) clone() *record {
	clone := *r
	clone.state.Log, clone.accounts = slices.Clone(r.state.Log), slices.Clone(r.accounts)
	return &clone
}
