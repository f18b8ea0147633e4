package control

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/usage"
)

// anyValue stands for an attribute that was not given, such as the user in an org's usage. It suits every kind.
const anyValue = "0.0.0.0"

// clientPeriod finds out how the periods of the client in a query run now.
func (s *Session) clientPeriod(ctx context.Context, k knownRules, q UsageQuery, now time.Time) (*usage.ClientPeriod, error) {
	moment, err := usage.ParseMoment(q.Period)
	if err != nil {
		return nil, BadRequestError{err}
	}
	if err := k.checkRule(q.Rule); err != nil {
		return nil, fmt.Errorf("the period %s needs a rule that is in force, and %w", q.Period, err)
	}
	by, filled := k.by(q.Rule), Selector{q.Rule, map[string]string{}}
	if len(by) > 0 && len(q.Attributes) == 0 {
		return nil, BadRequestError{fmt.Errorf("the period %s is one client's: name it by %s, or give days with detail for all clients", q.Period, strings.Join(by, ", "))}
	}
	for _, name := range by {
		filled.Attributes[name] = anyValue
	}
	maps.Copy(filled.Attributes, q.Attributes)

	var billing *rules.Billing
	switch places, _, err := s.locate(ctx, filled); {
	case len(places) > 0:
		billing = places[0].Billing
	case slices.ContainsFunc(k.sets, func(set *rules.Set) bool { return set.MeterZone(q.Rule) != nil }):
		s.warn("the client's periods are taken to be as long as those of the pushed rule's own limit, as agents did not say: %v", err)
		if billing, err = s.pushedBilling(ctx, k, q.Selector, filled); err != nil {
			return nil, err
		}
	default:
		return nil, fmt.Errorf("ask the agents for the client's periods: %w", err)
	}
	if billing == nil || !billing.Valid() {
		return nil, BadRequestError{fmt.Errorf("rule %q has no periods of usage: it lacks `meter: true`, or an agent of an earlier release answered", q.Rule)}
	}
	zone, err := time.LoadLocation(billing.Zone)
	return &usage.ClientPeriod{Moment: moment, Cycle: billing.Cycle, Zone: zone, Now: now}, err
}

func (k knownRules) by(rule string) (by []string) {
	for _, set := range k.sets {
		if r := ruleIn(set, rule); r != nil {
			by = append(by, r.By...)
		}
	}
	return distinct(by)
}

// pushedBilling stands in for the agents when none is up.
func (s *Session) pushedBilling(ctx context.Context, k knownRules, given, filled Selector) (*rules.Billing, error) {
	set := k.sets[slices.IndexFunc(k.sets, func(set *rules.Set) bool { return set.MeterZone(given.Rule) != nil })]
	places, err := set.Find(filled.Rule, filled.Attributes)
	if err != nil {
		return nil, BadRequestError{err}
	}
	billing, rule := places[0].Billing, ruleIn(set, given.Rule)
	for _, name := range rule.By {
		if value := given.Attributes[name]; value != "" && rule.Anchored() && billing.Anchor == 0 {
			_, p, err := s.readProfile(ctx, Attribute{name, value})
			if err != nil {
				return nil, err
			}
			billing.Anchor = bucket.AnchorAt(p.Anchor)
		}
	}
	return billing, nil
}
