package catalog

import (
	"context"
	"errors"
	"slices"

	"github.com/quotasync/quotasync/bucket/rules"
)

// A RuleNames lists the rules that are in force anywhere. It is not safe for concurrent use.
type RuleNames struct {
	service *Service
	// parsed has the names in each pushed set and outline that the last List met, by its hash.
	parsed map[string][]string
}

// NewRuleNames does not touch Redis.
func NewRuleNames(service *Service) *RuleNames { return &RuleNames{service: service} }

// List returns the names in the pushed set and in live agents' own files. It fails unless it is sure to have them all.
func (n *RuleNames) List(ctx context.Context) (names []string, err error) {
	store := n.service.store
	now, err := store.redis.Time(ctx).Result()
	if err != nil {
		return nil, err
	}
	agents, err := n.service.agents(ctx, now)
	if err != nil {
		return nil, err
	}
	head, err := store.head(ctx, store.redis)
	if err != nil {
		return nil, err
	}
	if len(agents) == 0 {
		return nil, errors.New("no agent is live")
	}
	sources := map[string]func() (*rules.Set, error){}
	if pushed := head.Current(); pushed.Version != 0 {
		editor := Editor{View: View{Head: head}, client: n.service.ownClient()}
		sources[head.Parts[rulesSlot(pushed.Version)].id()] = func() (*rules.Set, error) { return editor.Rules(ctx, pushed.Version) }
	}
	for _, agent := range agents {
		if agent.OwnRules != "" {
			sources[agent.OwnRules] = func() (*rules.Set, error) { return n.outline(ctx, agent) }
		} else if agent.Refusal != "" || agent.Mark.Supersedes(head.Mark) {
			return nil, errors.New("agent " + agent.String() + " has other rules than the pushed set")
		}
	}
	parsed := map[string][]string{}
	for hash, parse := range sources {
		parsed[hash] = n.parsed[hash]
		if parsed[hash] == nil {
			set, err := parse()
			if err != nil {
				return nil, err
			}
			for _, rule := range set.Rules() {
				parsed[hash] = append(parsed[hash], rule.Name)
			}
		}
		names = append(names, parsed[hash]...)
	}
	n.parsed = parsed
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

func (n *RuleNames) outline(ctx context.Context, agent Agent) (*rules.Set, error) {
	data, err := n.service.store.get(ctx, chunkRef{outlineSlot, agent.OwnRules})
	if err != nil {
		return nil, err
	}
	if len(data) == 0 {
		return nil, errors.New("agent " + agent.String() + " has sent no outline of its rules")
	}
	return rules.Parse(rules.File{Name: agent.String(), Data: data})
}
