package rules

import (
	"cmp"
	"encoding/hex"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket"
)

// A Grant is credit under one rule. What is spent of it is in the ledger's bucket for it, until it is closed.
type Grant struct {
	ID     string        `json:"id"`
	Rule   string        `json:"rule"`
	Amount bucket.Tokens `json:"amount"`
	// Owner is the client's value as keys had it when the grant was made. It stays if the attribute becomes sensitive.
	Owner     string    `json:"owner"`
	GrantedAt time.Time `json:"granted_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	VoidedAt  time.Time `json:"voided_at,omitzero"`
	// ClosedAt is when it was found to be all spent, or long over, and Spent what its bucket had then.
	ClosedAt time.Time     `json:"closed_at,omitzero"`
	Spent    bucket.Tokens `json:"spent,omitempty"`
}

// Offered reports whether agents may spend the grant, until it expires.
func (g *Grant) Offered() bool { return g.VoidedAt.IsZero() && g.ClosedAt.IsZero() }

// Key names the grant's bucket. A grant that Redis has lost, and that is made again, has the same.
func (g *Grant) Key(attribute string) string {
	digest := digestOf([]byte(g.ID))
	key := bucket.AppendValue(bucket.AppendCreditKey(nil, g.Rule), []byte(attribute))
	return string(key) + ":" + g.Owner + ":" + hex.EncodeToString(digest[:8])
}

// An offer is a grant, ready for requests. It never changes.
type offer struct {
	key    []byte
	policy *bucket.Policy
}

// offers prepares those of a client's grants that are the rule's.
func (r *Rule) offers(attribute string, grants []Grant) (all []offer) {
	for i := range grants {
		if g := &grants[i]; g.Rule == r.Name && g.Offered() {
			policy := r.common.Policy
			policy.Limit, policy.Ban, policy.Notify = bucket.CreditLimit(g.Amount), nil, ""
			if !g.ExpiresAt.IsZero() {
				policy.Until = bucket.Micros(g.ExpiresAt.UnixMicro())
			}
			all = append(all, offer{[]byte(g.Key(attribute)), &policy})
		}
	}
	if len(all) > 0 {
		all[len(all)-1].policy.Notify = bucket.NotifyAt(nil, 100)
	}
	return all
}

// offerCredit lets grants pay for the claim that was just added. They are those of the first attribute in the key that has any.
func (r *Rule) offerCredit(v *view, into *bucket.Request) {
	tally := -1
	if r.meter != nil {
		tally = len(into.Tallies) - 1
	}
	for _, part := range slices.Backward(r.keyParts) {
		offers := v.live.offersOf(r, part.attribute, v)
		for _, o := range offers {
			into.Credits = append(into.Credits, bucket.Credit{Claim: len(into.Claims) - 1, Tally: tally, Key: o.key, Policy: o.policy})
		}
		if len(offers) > 0 {
			return
		}
	}
}

// Credits reports whether the rule has `credits: true`.
func (r *Rule) Credits() bool { return r.credits }

func (p *parser) credits(d *draft, f fields) {
	d.credits = p.boolean(f["credits"], "credits")
	if !d.credits {
		return
	}
	switch {
	case d.common.Regional:
		p.fail(f["credits"], "`scope: region` cannot have credits: the ledger keeps what is spent of them, and a regional rule never asks the ledger")
	case f["by"] == nil && f["parent"] == nil:
		p.fail(f["credits"], "credits needs `by`, which names the client that has them")
	}
}

// CompareGrants orders grants as they are spent: the earliest expiry first, and of equals the oldest.
func CompareGrants(a, b Grant) int {
	if a.ExpiresAt.IsZero() != b.ExpiresAt.IsZero() {
		return b.ExpiresAt.Compare(a.ExpiresAt) // never is last
	}
	return cmp.Or(a.ExpiresAt.Compare(b.ExpiresAt), a.GrantedAt.Compare(b.GrantedAt))
}
