package control

import (
	"fmt"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/bans"
)

// A client's list of grants grows only when one is added, and so is tidied only then.
const (
	// A further grant is refused if so many can still be spent, or are remembered.
	maxOpenGrants, maxGrants = 32, 500
	// closeAfter lets holds and late reports reach a grant that has expired or was voided.
	closeAfter = 24 * time.Hour
	// A closed grant is remembered for grantMemory or, if the list is full, for leastGrantMemory.
	grantMemory, leastGrantMemory = 90 * 24 * time.Hour, 7 * 24 * time.Hour
)

// endOf returns when a grant expires or was voided, whichever is first, or zero.
func endOf(g *rules.Grant) time.Time {
	if g.VoidedAt.IsZero() || !g.ExpiresAt.IsZero() && g.ExpiresAt.Before(g.VoidedAt) {
		return g.ExpiresAt
	}
	return g.VoidedAt
}

func describeGrant(g *rules.Grant, balance bans.Balance, now time.Time) Credit {
	used := max(balance.Used, g.Spent)
	c := Credit{
		CreditRequest: CreditRequest{g.ID, g.Rule, g.Amount, g.ExpiresAt}, GrantedAt: g.GrantedAt, VoidedAt: g.VoidedAt,
		Spent: min(used, g.Amount), Overspent: max(0, used-g.Amount),
	}
	switch rest, end := g.Amount-c.Spent, endOf(g); {
	case !end.IsZero() && end.Equal(g.VoidedAt):
		c.Voided = rest
	case !end.IsZero() && !now.Before(end):
		c.Expired = rest
	default:
		c.Left, c.Held = rest, min(balance.Held, rest)
	}
	return c
}

// closeEnded returns a client's grants, with those closed whose buckets will change no more.
func closeEnded(p *rules.Profile, balances map[string]bans.Balance, now time.Time) []rules.Grant {
	grants := slices.Clone(p.Grants)
	for i := range grants {
		g := &grants[i]
		balance, read := balances[g.Key(p.Attribute)]
		spent, over := balance.Used-balance.Presumed >= g.Amount, !endOf(g).IsZero() && now.Sub(endOf(g)) > closeAfter
		if read && g.ClosedAt.IsZero() && balance.Held == 0 && (spent || over) {
			g.ClosedAt, g.Spent = now, balance.Used
		}
	}
	return grants
}

// withGrant adds a grant in its place in the order of spending, and forgets those that closed long ago.
func withGrant(grants []rules.Grant, added rules.Grant) (kept, forgotten []rules.Grant, _ error) {
	now, open, memory := added.GrantedAt, 0, grantMemory
	if len(grants) >= maxGrants {
		memory = leastGrantMemory
	}
	for _, g := range grants {
		if !g.ClosedAt.IsZero() && now.Sub(g.ClosedAt) > memory {
			forgotten = append(forgotten, g)
			continue
		}
		kept = append(kept, g)
		if g.Offered() && (g.ExpiresAt.IsZero() || g.ExpiresAt.After(now)) {
			open++
		}
	}
	switch {
	case open >= maxOpenGrants:
		return nil, nil, BadRequestError{fmt.Errorf("the client has %d grants with credit left, which is the limit: void some, and grant their sum as one", open)}
	case len(kept) >= maxGrants:
		return nil, nil, BadRequestError{fmt.Errorf("the client has had %d grants in about a week, which is the limit: grant more at a time", len(kept))}
	}
	kept = append(kept, added)
	slices.SortStableFunc(kept, rules.CompareGrants)
	return kept, forgotten, nil
}
