package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/sync/hub/catalog"
)

// ownLimitsOf returns those of a profile as overrides.
func ownLimitsOf(client rules.Client, limits map[string]string) (all []rules.Override) {
	for rule, text := range limits {
		if o, err := rules.ParseOwnLimit(client, rule, text); err == nil {
			all = append(all, o)
		}
	}
	return all
}

// reviewOwnLimits does for profiles what reviewOverrides does for overrides, but counts them, as there may be a million.
func (s *Session) reviewOwnLimits(ctx context.Context, running, next *rules.Set) error {
	if s.editor.Head.Profiles() == 0 || !mayStrandLimits(running, next) {
		return nil
	}
	var ignored, refused int
	var firstIgnored, firstRefused string
	known := summarise(running, next)
	// Profiles that cannot be read must not stand in the way of a push.
	_ = s.editor.Walk(ctx, catalog.Walk{NoOverrides: true}, func(p *rules.Profile) bool {
		limits := ownLimitsOf(p.Client, p.Limits)
		if p.Scheduled != nil {
			limits = append(limits, ownLimitsOf(p.Client, p.Scheduled.Limits)...)
		}
		for _, o := range limits {
			err := next.CheckOverride(o)
			if err == nil || running.CheckOverride(o) != nil {
				continue
			}
			count, first := &ignored, &firstIgnored
			if errors.As(err, new(rules.KindError)) {
				count, first = &refused, &firstRefused
			}
			*count++
			if *count == 1 {
				*first = fmt.Sprintf("%s %s=%s: %v", o.Rule, p.Attribute, known.listed(p.Client), err)
			}
		}
		return true
	})
	if refused > 0 {
		return BadRequestError{fmt.Errorf("a rule changes between limit and concurrent under %s: remove them first, or give the new rule another name; one is %s",
			userfile.Plural(refused, "own limit"), firstRefused)}
	}
	if ignored > 0 {
		s.warn("%s of clients will be ignored; one is %s", userfile.Plural(ignored, "own limit"), firstIgnored)
	}
	return nil
}

// mayStrandLimits spares most pushes a walk through all clients.
func mayStrandLimits(running, next *rules.Set) bool {
	return !slices.Equal(running.Lowercased(), next.Lowercased()) || slices.ContainsFunc(running.Rules(), func(was *rules.Rule) bool {
		now := ruleIn(next, was.Name)
		if now == nil || now.Concurrent() != was.Concurrent() || now.Strict() != was.Strict() {
			return true
		}
		return now.Policy != nil && (was.Policy == nil || now.Policy.Algorithm != was.Policy.Algorithm)
	})
}
