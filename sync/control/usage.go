package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/bans"
	"github.com/quotasync/quotasync/sync/hub/catalog"
	"github.com/quotasync/quotasync/sync/hub/usage"
)

// A UsageQuery selects a metered rule's usage.
type UsageQuery struct {
	Selector
	// Period is as `usage --period` takes it. Empty means this month.
	Period string
	// Daily gives each day rows of its own, and Detail each plan and each of a client's periods.
	Daily, Detail bool
}

// Checked returns the query with its period named, or why that cannot be read.
func (q UsageQuery) Checked(now time.Time) (_ UsageQuery, err error) {
	q.Period = cmp.Or(q.Period, now.UTC().Format("2006-01"))
	if usage.IsMoment(q.Period) {
		_, err = usage.ParseMoment(q.Period)
	} else {
		_, err = usage.ParsePeriod(q.Period)
	}
	return q, err
}

// Usage returns a statement, which the caller must close. It keeps a mistyped rule or attribute from passing for no usage.
func (s *Session) Usage(ctx context.Context, q UsageQuery) (*usage.Listing, error) {
	return s.usageAt(ctx, q, time.Time{})
}

// usageAt takes now, unless that is zero, to say which of a client's periods is the current one.
func (s *Session) usageAt(ctx context.Context, r UsageQuery, now time.Time) (*usage.Listing, error) {
	r, err := r.Checked(time.Now())
	if err != nil {
		return nil, BadRequestError{err}
	}
	// Most statements need no rules, and must not wait for the catalog.
	known := sync.OnceValues(func() (knownRules, error) {
		k, _, err := s.resolve(ctx)
		return k, err
	})
	request := usage.Request{Rule: r.Rule, Attributes: r.Attributes, Daily: r.Daily, Detail: r.Detail}
	if usage.IsMoment(r.Period) {
		k, err := known()
		if err == nil {
			request.Client, err = s.clientPeriod(ctx, k, r, now)
		}
		if err != nil {
			return nil, err
		}
	} else {
		request.Period, _ = usage.ParsePeriod(r.Period) // it was checked
	}
	request.Zones = func() []*time.Location {
		k, _ := known() // without a zone, the statement waits for the last one on earth
		return s.meterZones(ctx, k, r.Rule)
	}
	request.Lowered = func(attribute, value string) string {
		if strings.ToLower(value) == value {
			return value
		}
		k, _ := known() // without rules, the value is taken as it is
		return k.lowered(attribute, value)
	}
	listing, err := usage.Open(ctx, s.ask, request)
	if err != nil {
		return nil, err
	}
	if err := s.checkNames(&listing.Statement, r.Selector, known); err != nil {
		listing.Close()
		return nil, err
	}
	if err := listing.Unspooled(); err != nil {
		s.warn("the rows were sorted in memory; set TMPDIR to a folder that can be written: %v", err)
	}
	return listing, nil
}

func (s *Session) checkNames(statement *usage.Statement, r Selector, known func() (knownRules, error)) error {
	if metered := statement.Rules; !slices.Contains(metered, r.Rule) {
		k, err := known()
		if err := cmp.Or(err, k.checkRule(r.Rule, metered...)); err != nil {
			return fmt.Errorf("no usage is stored under that name, and %w", err)
		}
		if !slices.ContainsFunc(k.sets, func(set *rules.Set) bool { return set.MeterZone(r.Rule) != nil }) {
			s.warn("rule %q has no usage in any period; does it have `meter: true`? Rules that have: %q", r.Rule, metered[:min(len(metered), 20)])
		}
	}
	for name := range r.Attributes {
		if len(statement.By) > 0 && !slices.Contains(statement.By, name) {
			return UnknownNameError{fmt.Errorf("the buckets of rule %q have no attribute %q; they have %s", r.Rule, name, strings.Join(statement.By, ", "))}
		}
	}
	return nil
}

// meterZones returns the time zones in which a rule is metered now. The outline of an agent's file has none, so agents are asked.
func (s *Session) meterZones(ctx context.Context, k knownRules, rule string) (zones []*time.Location) {
	for _, set := range k.sets {
		if zone := set.MeterZone(rule); zone != nil {
			zones = append(zones, zone)
		}
	}
	if k.checkRule(rule) != nil || !slices.ContainsFunc(s.editor.Agents, func(a catalog.Agent) bool { return a.OwnRules != "" }) {
		return zones
	}
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	ofAgents, _ := bans.MeterZones(ctx, s.conn, rule)
	return append(zones, ofAgents...)
}

// DismissRun stops periods from waiting for a run of an agent that will never report again.
func (s *Session) DismissRun(ctx context.Context, run string) error {
	return usage.Dismiss(ctx, s.ask, run)
}
