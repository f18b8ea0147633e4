package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/catalog"
)

// An OverrideRequest gives the requests that carry some attributes another limit under one rule.
type OverrideRequest struct {
	Selector
	Limit rules.Rate
	// Burst is 0 for the limit's count, and For, by the ledger's clock, 0 for ever.
	Burst bucket.Tokens
	For   time.Duration
}

// An OverrideChange has the override as it is stored, or the rule and clients that UnsetOverride looked for.
type OverrideChange struct {
	rules.Override
	// Existed says whether the rule and clients had an override before.
	Existed bool `json:"existed"`
	delivered
}

// SetOverride replaces any override of the same rule and clients.
func (s *Session) SetOverride(ctx context.Context, r OverrideRequest) (*OverrideChange, error) {
	known, clients, err := s.resolve(ctx, r.byName()...)
	if err != nil {
		return nil, err
	}
	o := rules.Override{Rule: r.Rule, Clients: clients, Limit: r.Limit.String(), Burst: r.Burst}
	if r.For != 0 {
		o.Until = s.editor.Now.Add(r.For).Truncate(time.Millisecond)
	}
	if err := s.checkOverride(known, o); err != nil {
		return nil, err
	}
	existed, err := s.editor.SetOverride(ctx, o)
	if err == nil && s.editor.Outdated > 0 && !s.amongOverrides(ctx, o) {
		s.warnOfOldAgents()
	}
	return &OverrideChange{Override: o, Existed: existed}, explainCatalog(err)
}

// amongOverrides is false for one that found them full, and went to its client's profile.
func (s *Session) amongOverrides(ctx context.Context, o rules.Override) bool {
	all, _ := s.editor.Overrides(ctx) // without them there is only a warning too many
	return slices.ContainsFunc(all, func(other rules.Override) bool { return other.Rule == o.Rule && slices.Equal(other.Clients, o.Clients) })
}

// checkOverride passes one that fits any known set.
func (s *Session) checkOverride(known knownRules, o rules.Override) error {
	set, err := known.fitting(o)
	if errors.As(err, new(rules.KindError)) {
		return BadRequestError{err}
	} else if err != nil {
		return err
	}
	by := ruleIn(set, o.Rule).By
	if len(o.Clients) == 0 && len(by) > 0 {
		return BadRequestError{fmt.Errorf("name the client, as in %s=VALUE; to change the limit for everyone, change the rule", by[0])}
	}
	for _, client := range o.Clients {
		if !slices.Contains(by, client.Attribute) {
			s.warn("rule %q does not pick buckets by %s; the override is for every request that carries %s", o.Rule, client.Attribute, client)
		}
		s.warnOfPattern(client)
	}
	if why := set.StartsAfresh(o); why != "" {
		s.warn("what the client has used does not count under this override, as %s; keep the rule's period to keep it", why)
	}
	return nil
}

// UnsetOverride removes an override. It is no error if there was none, unless the rule is unknown too.
func (s *Session) UnsetOverride(ctx context.Context, pick Selector) (*OverrideChange, error) {
	known, clients, err := s.resolve(ctx, pick.byName()...)
	if err != nil {
		return nil, err
	}
	o := rules.Override{Rule: pick.Rule, Clients: clients}
	existed, err := s.editor.SetOverride(ctx, o)
	if unknown := known.checkRule(o.Rule); err == nil && unknown != nil && !existed && len(known.sets) > 0 {
		return nil, fmt.Errorf("there is no such override, and %w", unknown)
	}
	return &OverrideChange{Override: o, Existed: existed}, err
}

// ListOverrides returns those of the rules named, or else of all, with sensitive values hidden. Clients' own limits are among them.
func (s *Session) ListOverrides(ctx context.Context, ofRules ...string) ([]rules.Override, error) {
	known, _, err := s.resolve(ctx)
	if err != nil {
		return nil, err
	}
	all, err := s.editor.Overrides(ctx)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(o rules.Override) bool { return len(o.Clients) == 1 }) // which the walk has too
	if err := s.editor.Walk(ctx, catalog.Walk{}, func(p *rules.Profile) bool {
		all = append(all, ownLimitsOf(p.Client, p.Limits)...)
		return true
	}); err != nil {
		return nil, err
	}
	slices.SortFunc(all, catalog.CompareOverrides)
	all = slices.DeleteFunc(all, func(o rules.Override) bool { return len(ofRules) > 0 && !slices.Contains(ofRules, o.Rule) })
	for _, name := range ofRules {
		if err := known.checkRule(name); err != nil && len(all) == 0 && len(known.sets) > 0 {
			return nil, fmt.Errorf("there is no such override, and %w", err)
		}
	}
	for _, o := range all {
		for i, client := range o.Clients {
			o.Clients[i].Value = known.listed(client)
		}
	}
	return all, nil
}

func (s *Session) warnOfPattern(client rules.Client) {
	if strings.Contains(client.Value, "*") {
		s.warn("%s is one exact value, star and all; patterns belong under `overrides` in the rules", client)
	}
}
