package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/bans"
	"github.com/quotasync/quotasync/sync/hub/quotas"
)

// An Account is a client with its buckets.
type Account struct {
	Client
	// Exists says whether it has a plan, a limit, an anchor, a scheduled change or credit.
	Exists bool `json:"exists"`
	// Buckets has the client's own in the rules' order, and then those that have further attributes.
	Buckets []AccountBucket `json:"buckets"`
	// MoreBuckets means that there may be more of the latter than are listed.
	MoreBuckets bool `json:"more_buckets,omitempty"`
}

// An AccountBucket is a bucket as the ledger has it.
type AccountBucket struct {
	Rule string `json:"rule"`
	// Attributes are all that pick it, as operations take them.
	Attributes map[string]string `json:"attributes"`
	// Limit is the most that the bucket holds. It and Remaining are -1 if it is unlimited, and leave out Credit.
	Limit     int64 `json:"limit"`
	Used      int64 `json:"used"`
	Remaining int64 `json:"remaining"`
	// ResetsAt is the end of a fixed window, and otherwise when the bucket will be full.
	ResetsAt time.Time `json:"resets_at"`
	// Credit is what is left of the grants that can pay for it.
	Credit int64 `json:"credit"`

	// Rate is the limit as rules write it, and Source says where that comes from.
	Rate   string `json:"rate"`
	Source string `json:"source"`
	// Held is what open holds have set apart: tokens or, if the rule is Concurrent, slots.
	Held       int64 `json:"held,omitempty"`
	Concurrent bool  `json:"concurrent,omitempty"`
	Shadow     bool  `json:"shadow,omitempty"`
	// Regional means that each region counts for itself, so the ledger knows of no use.
	Regional    bool      `json:"regional,omitempty"`
	BannedUntil time.Time `json:"banned_until,omitzero"`
}

// Account returns any value of an attribute that picks buckets, whether or not something is stored for it, since the
// rules limit it all the same. Of the buckets with further attributes it has those that agents have been denying,
// and up to [quotas.MaxFound] that have used a quota.
func (s *Session) Account(ctx context.Context, who Attribute) (*Account, error) {
	account, err := s.Profile(ctx, who)
	if err != nil {
		return nil, err
	}
	known, _, err := s.resolve(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(known.sets) == 0:
		s.warn("the ledger knows no rules, and so no buckets: push a rule set, or start an agent with --rules and --nats")
		return account, nil
	case !slices.Contains(known.attributes, who.Name):
		return account, nil
	}
	search := bans.Search{Attributes: map[string]string{who.Name: who.Value}}
	if search.Children, account.MoreBuckets, err = s.usedChildren(ctx, known, search.Attributes); err != nil {
		return nil, err
	}
	found, err := s.search(ctx, search)
	if err != nil && !errors.As(err, new(bans.Refusal)) { // a refusal: all its buckets have further attributes
		return nil, err
	}
	credit := creditBook{s, known, map[Attribute][]Credit{}}
	for _, place := range slices.Concat(asChildren(found.Places), distinctChildren(found)) {
		b, err := s.accountBucket(ctx, &place.Place)
		if err != nil {
			return nil, fmt.Errorf("rule %q: %w", place.Rule, err)
		}
		maps.Copy(b.Attributes, place.Attributes)
		b.Attributes[who.Name] = account.Value
		if b.Credit, err = credit.left(ctx, b.Rule, b.Attributes); err != nil {
			return nil, err
		}
		account.Buckets = append(account.Buckets, b)
	}
	return account, nil
}

// Profile is Account without the buckets. It asks no agent.
func (s *Session) Profile(ctx context.Context, who Attribute) (*Account, error) {
	known, p, err := s.readProfile(ctx, who)
	if err != nil {
		return nil, err
	}
	if !p.Exists() && p.Version == nil && !slices.Contains(known.attributes, who.Name) {
		return nil, NotFoundError{fmt.Errorf("nothing is stored for %s, and no known rule has %s in its `by`", p.Client, who.Name)}
	}
	return &Account{Client: known.describe(&p), Exists: p.Exists(), Buckets: []AccountBucket{}}, nil
}

// ClientName returns ATTRIBUTE=VALUE for a log, with a sensitive value as a prefix and a hash.
func (s *Session) ClientName(ctx context.Context, who Attribute) (string, error) {
	_, clients, err := s.resolve(ctx, who)
	if err != nil {
		return "", err
	}
	return clients[0].String(), nil
}

// usedChildren looks in the ledger's index of quotas for the buckets that some attributes pick in part.
func (s *Session) usedChildren(ctx context.Context, known knownRules, given map[string]string) (leads []bans.Lead, more bool, _ error) {
	var patterns []string
	for _, set := range known.sets {
		patterns = append(patterns, set.KeyPatterns("", given, false)...)
	}
	if len(patterns) == 0 {
		return nil, false, nil
	}
	keys, err := quotas.Find(ctx, s.ask, distinct(patterns))
	for _, key := range keys {
		for _, set := range known.sets {
			if child, fits := set.ChildAt(key, given); fits {
				leads = append(leads, bans.Lead{Rule: child.Rule, Attributes: child.Attributes})
				break
			}
		}
	}
	return leads, len(keys) == quotas.MaxFound, err
}

func distinctChildren(found bans.Found) []rules.Child {
	order := func(a, b rules.Child) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(fmt.Sprint(a.Attributes), fmt.Sprint(b.Attributes)))
	}
	all := slices.DeleteFunc(slices.Concat(found.Children, found.Denying), func(c rules.Child) bool { return c.Limit == rules.UnknownLimit })
	slices.SortStableFunc(all, order)
	return slices.CompactFunc(all, func(a, b rules.Child) bool { return order(a, b) == 0 })
}

func (s *Session) accountBucket(ctx context.Context, place *rules.Place) (AccountBucket, error) {
	now := s.editor.Now.UTC()
	b := AccountBucket{
		Rule: place.Rule, Attributes: map[string]string{}, Limit: -1, Remaining: -1, ResetsAt: now.Truncate(time.Second),
		Rate: place.Limit, Source: place.Source, Shadow: place.Shadow,
	}
	terms := place.Policy
	if terms == nil {
		return b, nil
	}
	standing, err := bans.Inspect(ctx, s.ask, place)
	if err != nil {
		return b, err
	}
	balance := cmp.Or(standing.Balance, &bans.Balance{Remaining: terms.Burst})
	b.Used, b.Held, b.Concurrent, b.Regional = int64(balance.Used), int64(balance.Held), terms.Slots, terms.Regional
	b.ResetsAt = now.Add(time.Duration(balance.FullInMS) * time.Millisecond).Truncate(time.Millisecond)
	if terms.Algorithm == bucket.FixedWindow && !terms.Slots {
		b.ResetsAt = time.UnixMicro(int64(terms.WindowEnd(bucket.Micros(now.UnixMicro())))).UTC()
	}
	if !terms.CountOnly {
		b.Limit, b.Remaining = int64(terms.Burst), max(0, int64(balance.Remaining))
	}
	if standing.Ban != nil && !terms.CountOnly {
		b.BannedUntil = standing.Ban.Until
	}
	return b, nil
}

// A creditBook reads each client's grants once.
type creditBook struct {
	session *Session
	known   knownRules
	grants  map[Attribute][]Credit
}

// left sums the grants that pay for a bucket: those of the last attribute in the rule's `by` that has any.
func (c creditBook) left(ctx context.Context, ruleName string, attributes map[string]string) (sum int64, err error) {
	at := slices.IndexFunc(c.known.sets, func(set *rules.Set) bool { return ruleIn(set, ruleName) != nil })
	if at < 0 || !ruleIn(c.known.sets[at], ruleName).Credits() {
		return 0, nil
	}
	for _, name := range slices.Backward(ruleIn(c.known.sets[at], ruleName).By) {
		who := Attribute{name, attributes[name]}
		if _, read := c.grants[who]; !read && who.Value != "" {
			if c.grants[who], err = c.session.ListCredits(ctx, who); err != nil {
				return 0, err
			}
		}
		for _, grant := range c.grants[who] {
			if grant.Rule == ruleName {
				sum += int64(grant.Left)
			}
		}
		if sum > 0 {
			break
		}
	}
	return sum, nil
}
