package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/sync/hub/bans"
)

// A CreditRequest grants a client credit under one rule.
type CreditRequest struct {
	// ID is the caller's, and makes a repeat harmless.
	ID     string        `json:"id"`
	Rule   string        `json:"rule"`
	Amount bucket.Tokens `json:"amount"`
	// ExpiresAt is zero for never.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// A Credit is a grant as it stands. Amount is the sum of Spent, Expired, Voided and Left.
type Credit struct {
	CreditRequest
	GrantedAt time.Time     `json:"granted_at"`
	VoidedAt  time.Time     `json:"voided_at,omitzero"`
	Spent     bucket.Tokens `json:"spent"`
	Expired   bucket.Tokens `json:"expired"`
	Voided    bucket.Tokens `json:"voided"`
	Left      bucket.Tokens `json:"left"`
	// Held is the part of Left that open holds have set apart.
	Held bucket.Tokens `json:"held,omitempty"`
	// Overspent is what a fast rule, an overdraft or a commit charged to it beyond Amount.
	Overspent bucket.Tokens `json:"overspent,omitempty"`
}

// A CreditChange is the result of AddCredit or VoidCredit.
type CreditChange struct {
	Credit
	// Repeat means that an earlier call had the effect.
	Repeat bool `json:"repeat"`
	delivered
}

// AddCredit makes a grant. To repeat one changes nothing, and to use its id for another is a [ConflictError].
func (s *Session) AddCredit(ctx context.Context, who Attribute, r CreditRequest) (*CreditChange, error) {
	known, before, err := s.readProfile(ctx, who)
	if err != nil {
		return nil, err
	}
	now := s.editor.Now.Truncate(time.Millisecond)
	r.ExpiresAt = r.ExpiresAt.Truncate(time.Millisecond).UTC()
	grant := rules.Grant{ID: r.ID, Rule: r.Rule, Amount: r.Amount, Owner: before.Value, GrantedAt: now, ExpiresAt: r.ExpiresAt}
	if !slices.ContainsFunc(before.Grants, hasID(r.ID)) { // a repeat is answered even after its grant or its rule has ended
		if err := known.checkGrant(before.Client, r, now); err != nil {
			return nil, err
		}
	}
	balances, err := s.balancesOf(ctx, &before)
	if err != nil {
		return nil, err
	}
	// Buckets are cleared before their grants are forgotten, so that an id that is used again starts afresh.
	_, forgotten, _ := withGrant(before.Grants, grant)
	for i := range forgotten {
		if _, err := bans.Clear(ctx, s.ask, placeOf(before.Attribute, &forgotten[i]), true, false); err != nil {
			return nil, fmt.Errorf("forget the grant %s: %w", userfile.Quote(forgotten[i].ID), err)
		}
	}
	var repeat bool
	var stored rules.Grant
	err = s.editProfile(ctx, before.Client, func(p *rules.Profile) (err error) {
		at := slices.IndexFunc(p.Grants, hasID(r.ID))
		repeat, stored = at >= 0, grant
		if repeat {
			stored = p.Grants[at]
			return checkRepeat(&stored, r)
		}
		p.Grants, _, err = withGrant(closeEnded(p, balances, now), grant)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.warnOfOldAgents()
	return &CreditChange{Credit: describeGrant(&stored, balances[stored.Key(before.Attribute)], now), Repeat: repeat}, nil
}

func hasID(id string) func(rules.Grant) bool { return func(g rules.Grant) bool { return g.ID == id } }

func checkRepeat(stored *rules.Grant, r CreditRequest) error {
	if stored.Rule == r.Rule && stored.Amount == r.Amount && stored.ExpiresAt.Equal(r.ExpiresAt) {
		return nil
	}
	expiry := "no expiry"
	if !stored.ExpiresAt.IsZero() {
		expiry = "the expiry " + stored.ExpiresAt.Format(time.RFC3339Nano)
	}
	return ConflictError{fmt.Errorf("the id %s is taken by a grant of %d under rule %s with %s, and a grant cannot be changed: void it, and add one with another id",
		userfile.Quote(r.ID), stored.Amount, userfile.Quote(stored.Rule), expiry)}
}

func (k knownRules) checkGrant(owner rules.Client, r CreditRequest, now time.Time) error {
	switch {
	case r.ID == "" || len(r.ID) > bucket.MaxIDBytes:
		return BadRequestError{fmt.Errorf("the id has %d bytes, want 1 to %d: give that of the payment, so that a repeat grants nothing", len(r.ID), bucket.MaxIDBytes)}
	case !utf8.ValidString(r.ID) || strings.ContainsFunc(r.ID, func(c rune) bool { return !unicode.IsPrint(c) }):
		return BadRequestError{fmt.Errorf("the id %s is not printable text", userfile.Quote(r.ID))}
	case r.Amount < 1 || r.Amount > bucket.MaxTokens:
		return BadRequestError{fmt.Errorf("the amount is %d, want 1 to %d; to take credit back, void its grant", r.Amount, bucket.MaxTokens)}
	case !r.ExpiresAt.IsZero() && !r.ExpiresAt.After(now):
		return BadRequestError{fmt.Errorf("the expiry %s has passed: it is %s at the ledger", r.ExpiresAt.Format(time.RFC3339), now.Format(time.RFC3339))}
	case r.Rule == "":
		return BadRequestError{errors.New("name the rule that the credit is for")}
	case len(k.sets) == 0:
		return errNoKnownRules
	}
	if _, err := checkTime("the expiry", r.ExpiresAt); err != nil {
		return err
	}
	refusal := k.checkRule(r.Rule)
	for _, set := range k.sets {
		switch rule := ruleIn(set, r.Rule); {
		case rule == nil:
		case !rule.Credits():
			refusal = BadRequestError{fmt.Errorf("rule %s would never spend credit: give it `credits: true`", userfile.Quote(r.Rule))}
		case !slices.Contains(rule.By, owner.Attribute):
			refusal = BadRequestError{fmt.Errorf("rule %s picks buckets by %s, so its credit cannot belong to %s", userfile.Quote(r.Rule), strings.Join(rule.By, " and "), owner)}
		default:
			return nil
		}
	}
	return refusal
}

// VoidCredit takes back what is left of a grant. What it has paid for stays paid.
func (s *Session) VoidCredit(ctx context.Context, who Attribute, id string) (*CreditChange, error) {
	_, before, err := s.readProfile(ctx, who)
	if err != nil {
		return nil, err
	}
	var voided rules.Grant
	var repeat bool
	now := s.editor.Now.Truncate(time.Millisecond)
	err = s.editProfile(ctx, before.Client, func(p *rules.Profile) error {
		at := slices.IndexFunc(p.Grants, hasID(id))
		if at < 0 {
			return NotFoundError{fmt.Errorf("%s has no grant with the id %s", p.Client, userfile.Quote(id))}
		}
		p.Grants = slices.Clone(p.Grants)
		repeat = !p.Grants[at].VoidedAt.IsZero()
		if !repeat {
			p.Grants[at].VoidedAt = now
		}
		voided = p.Grants[at]
		return nil
	})
	if err != nil {
		return nil, err
	}
	balances, err := s.balancesOf(ctx, &rules.Profile{Client: before.Client, Grants: []rules.Grant{voided}})
	if err != nil {
		return nil, fmt.Errorf("the grant is void, but what was left of it could not be read: %w", err)
	}
	return &CreditChange{Credit: describeGrant(&voided, balances[voided.Key(before.Attribute)], now), Repeat: repeat}, nil
}

// ListCredits returns a client's grants, the oldest first.
func (s *Session) ListCredits(ctx context.Context, who Attribute) ([]Credit, error) {
	_, p, err := s.readProfile(ctx, who)
	if err != nil {
		return nil, err
	}
	balances, err := s.balancesOf(ctx, &p)
	credits := []Credit{}
	for i := range p.Grants {
		credits = append(credits, describeGrant(&p.Grants[i], balances[p.Grants[i].Key(p.Attribute)], s.editor.Now))
	}
	slices.SortFunc(credits, func(a, b Credit) int { return cmp.Or(a.GrantedAt.Compare(b.GrantedAt), cmp.Compare(a.ID, b.ID)) })
	return credits, err
}

// balancesOf reads the buckets of the grants that are not closed, by key.
func (s *Session) balancesOf(ctx context.Context, p *rules.Profile) (map[string]bans.Balance, error) {
	balances := map[string]bans.Balance{}
	for i := range p.Grants {
		if g := &p.Grants[i]; g.ClosedAt.IsZero() {
			place := placeOf(p.Attribute, g)
			standing, err := bans.Inspect(ctx, s.ask, place)
			if err != nil {
				return nil, fmt.Errorf("read the grant %s: %w", userfile.Quote(g.ID), err)
			}
			balances[place.Key] = *standing.Balance
		}
	}
	return balances, nil
}

func placeOf(attribute string, g *rules.Grant) *rules.Place {
	return &rules.Place{Rule: g.Rule, Key: g.Key(attribute), Policy: &rules.Terms{Policy: bucket.Policy{Limit: bucket.CreditLimit(g.Amount), Rule: g.Rule}}}
}
