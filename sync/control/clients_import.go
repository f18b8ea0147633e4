package control

import (
	"context"
	"fmt"
	"slices"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/catalog"
	"github.com/quotasync/quotasync/sync/hub/catalog/planlist"
)

// A ClientImport counts what an import did to its clients.
type ClientImport struct {
	catalog.Tally
	delivered
}

// ReadClientList checks a CSV file against the known rules, for ImportClients. attribute may be left to its header.
func (s *Session) ReadClientList(ctx context.Context, name string, data []byte, attribute string) (*planlist.ClientList, error) {
	known, _, err := s.resolve(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(known.sets) == 0:
		return nil, errNoKnownRules
	}
	list, err := planlist.ReadClients(name, data, planlist.ClientOptions{Attribute: attribute, Known: known.attributes, Rules: known.names, Check: known.checkRow})
	if err != nil {
		return nil, fmt.Errorf("nothing was imported:\n%w", err)
	}
	s.warnIfUnused(known, list.Attribute)
	for _, warning := range list.Warnings {
		s.OnWarning(warning)
	}
	if list.HasAnchors {
		s.warnIfNoneAnchored(known)
	}
	if list.HasAnchors || len(list.Rules) > 0 {
		s.warnOfOldAgents()
	}
	return list, nil
}

func (k knownRules) checkRow(list *planlist.ClientList, row *planlist.Row) (err error) {
	if row.Client, err = k.client(row.Attribute, row.Value); err != nil {
		return err
	}
	if row.Plan != "" {
		if row.Plan, err = k.plan(row.Plan); err != nil {
			return err
		}
	}
	for i, text := range row.Limits {
		if text != "" {
			limit, err := k.checkLimit(row.Client, list.Rules[i], Limit(text))
			row.Limits[i] = string(limit)
			if err != nil {
				return err
			}
		}
	}
	row.Anchor, err = checkTime("anchor", row.Anchor)
	return err
}

// ImportClients sets what the list has a column for, in all of its rows or in none. An empty cell removes its
// field, but for a version. progress, if set, is told how far the upload has come.
func (s *Session) ImportClients(ctx context.Context, list *planlist.ClientList, progress func(done, total int)) (*ClientImport, error) {
	if err := s.openCatalog(ctx); err != nil {
		return nil, err
	}
	result := new(ClientImport)
	writes, counters := make([]catalog.Write, len(list.Rows)), make([]*int, len(list.Rows))
	for i := range list.Rows {
		row := &list.Rows[i]
		writes[i] = catalog.Write{Client: row.Client, PlanAtOnce: list.HasPlans, Edit: func(p *rules.Profile) error {
			existed, same := p.Exists(), isAsListed(p, list, row)
			if err := adoptVersion(p, row.Version); err != nil {
				return fmt.Errorf("%s:%d: %w", list.Name, row.Line, err)
			}
			applyRow(p, list, row)
			counters[i] = result.CounterOf(existed, p.Exists(), same)
			return nil
		}}
	}
	s.client.OnProgress = progress
	err := s.editor.EditAll(ctx, writes)
	s.client.OnProgress = nil
	if isConflict(err) {
		return nil, fmt.Errorf("nothing was imported:\n%w", err)
	} else if err != nil {
		return nil, explainCatalog(err)
	}
	for _, counter := range counters {
		*counter++
	}
	return result, nil
}

func isAsListed(p *rules.Profile, list *planlist.ClientList, row *planlist.Row) bool {
	sameLimits := slices.EqualFunc(list.Rules, row.Limits, func(rule, limit string) bool { return p.Limits[rule] == limit })
	return sameLimits && (!list.HasPlans || p.Plan == row.Plan) && (!list.HasAnchors || p.Anchor.Equal(row.Anchor))
}

func applyRow(p *rules.Profile, list *planlist.ClientList, row *planlist.Row) {
	if list.HasPlans {
		p.Plan = row.Plan
	}
	if list.HasAnchors {
		p.Anchor = row.Anchor
	}
	for i, rule := range list.Rules {
		p.SetLimit(rule, row.Limits[i])
	}
}
