package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/bans"
	"github.com/quotasync/quotasync/sync/hub/catalog"
)

// locate returns the buckets that are picked, and those that need further attributes and have been denying.
// A command asks the agents, as only they are sure to have the rules. A ledger may not be allowed to.
func (s *Session) locate(ctx context.Context, pick Selector) (picked, denying []rules.Child, err error) {
	var found bans.Found
	if search := (bans.Search{Rule: pick.Rule, Attributes: pick.Attributes}); s.conn.IsLocal() {
		found, err = s.search(ctx, search)
	} else {
		found, err = s.askAgents(ctx, search, 0)
	}
	if errors.As(err, new(bans.Refusal)) {
		err = UnknownNameError{err}
	}
	return asChildren(found.Places), found.Denying, err
}

func asChildren(places []rules.Place) (all []rules.Child) {
	for _, place := range places {
		all = append(all, rules.Child{Place: place})
	}
	return all
}

// search works from the pushed set, unless a live agent follows a file.
func (s *Session) search(ctx context.Context, search bans.Search) (bans.Found, error) {
	known, _, err := s.resolve(ctx)
	if err != nil {
		return bans.Found{}, err
	}
	if search.Profiles, err = s.profilesIn(ctx, known, search); err != nil {
		return bans.Found{}, err
	}
	live := slices.DeleteFunc(slices.Clone(s.editor.Agents), s.editor.Silent)
	pushed := s.pushed(known)
	if pushed == nil || slices.ContainsFunc(live, func(a catalog.Agent) bool { return a.OwnRules != "" }) {
		search.Attributes = known.hidden(search.Attributes)
		return s.askAgents(ctx, search, len(live))
	}
	overrides, err := s.editor.Overrides(ctx)
	if err != nil {
		return bans.Found{}, err
	}
	set, _ := pushed.With([rules.PlanPages]*rules.PlanPage{}, overrides) // agents ignore the same ones
	found, err := search.In(set)
	if len(live) > 0 && len(set.KeyPatterns(search.Rule, search.Attributes, false)) > 0 {
		// Only agents know what they deny. All else is right without them.
		ofAgents, _ := s.askAgents(ctx, bans.Search{Rule: search.Rule, Attributes: known.hidden(search.Attributes)}, len(live))
		found.Denying = ofAgents.Denying
	}
	return found, err
}

// hidden returns the attributes with each sensitive value as a prefix and a hash.
func (k knownRules) hidden(attributes map[string]string) map[string]string {
	all := maps.Clone(attributes)
	for name, value := range attributes {
		if client, err := k.client(name, value); err == nil && k.sensitive(name) {
			all[name] = client.Value
		}
	}
	return all
}

func (s *Session) askAgents(ctx context.Context, search bans.Search, agents int) (bans.Found, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	found, err := search.Among(ctx, s.conn, agents)
	if s.conn.IsLocal() && errors.Is(err, nats.ErrPermissionViolation) {
		err = fmt.Errorf(`agents that follow --rules files must be asked for a client's buckets, and NATS does not let the ledger ask: `+
			`in LEDGER_ROLE, allow publish to "%[1]s.locate" and subscribe to "%[1]s.located.*", or push the rules (%w)`, s.conn.Prefix(), err)
	}
	return found, err
}

// profilesIn returns what decides the limits of the clients that a search names.
func (s *Session) profilesIn(ctx context.Context, known knownRules, search bans.Search) (profiles []rules.Profile, _ error) {
	seen := map[rules.Client]bool{}
	for _, lead := range append(slices.Clip(search.Children), bans.Lead{Attributes: search.Attributes}) {
		for name, value := range lead.Attributes {
			client, err := known.client(name, value)
			if err != nil || seen[client] { // what is no client's value has no profile
				continue
			}
			seen[client] = true
			p, err := s.editor.Profile(ctx, client)
			if err != nil {
				return nil, err
			}
			profiles = append(profiles, rules.Profile{Client: client, Allowance: p.Allowance, Anchor: p.Anchor})
		}
	}
	return profiles, nil
}
