package control

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/catalog"
)

// backUpClients fills in the plans and the profiles from one reading, so that a scheduled change is in one or the other.
func (s *Session) backUpClients(ctx context.Context, b *Backup) error {
	b.Plans, b.Clients = []rules.Assignment{}, []json.RawMessage{}
	return s.editor.Walk(ctx, catalog.Walk{NoOverrides: true}, func(p *rules.Profile) bool {
		if p.Plan != "" {
			b.Plans = append(b.Plans, rules.Assignment{Client: p.Client, Plan: p.Plan})
		}
		p.Plan = ""
		if p.Exists() || p.Version != nil {
			data, _ := json.Marshal(p) // it was read from the same forms
			b.Clients = append(b.Clients, data)
		}
		return true
	})
}

// profileLines checks a backup's profiles, and returns them as the catalog stores them, which takes far less memory.
func profileLines(saved []json.RawMessage) ([]string, error) {
	lines := make([]string, len(saved))
	for i, data := range saved {
		var p rules.Profile
		err := json.Unmarshal(data, &p)
		if err == nil {
			err = p.Check()
		}
		if err != nil {
			return nil, fmt.Errorf("client %d is damaged: %w", i+1, err)
		}
		lines[i] = string(p.AppendFields([]byte(p.Attribute + "=" + p.Value)))
	}
	return lines, nil
}

// mergeProfiles gives a restored profile what must outlive a restore: the higher version, and every grant.
func mergeProfiles(now, restored *rules.Profile) {
	if restored.Version == nil || now.Version != nil && *now.Version > *restored.Version {
		restored.Version = now.Version
	}
	grants := slices.Clone(now.Grants)
	for _, saved := range restored.Grants {
		i := slices.IndexFunc(grants, func(g rules.Grant) bool { return g.ID == saved.ID })
		if i < 0 {
			grants = append(grants, saved)
			continue
		}
		grants[i] = mergeGrants(grants[i], saved)
	}
	slices.SortStableFunc(grants, rules.CompareGrants)
	restored.Grants = grants
}

// mergeGrants takes two with one id. If the later is a payment that was sent again after Redis lost it, it has a
// bucket of its own, which knows nothing of what was spent before. So the one that has ended, or else the earlier, is kept.
func mergeGrants(now, saved rules.Grant) rules.Grant {
	if now.Rule != saved.Rule || now.Amount != saved.Amount || !now.ExpiresAt.Equal(saved.ExpiresAt) {
		return now // the id was forgotten, and used for another
	}
	kept := saved
	if !now.ClosedAt.IsZero() {
		kept = now
	}
	kept.VoidedAt = cmp.Or(saved.VoidedAt, now.VoidedAt)
	return kept
}

// undoneInProfiles lists the own limits, anchors and scheduled changes in force that a backup lacks, or has otherwise.
func (s *Session) undoneInProfiles(ctx context.Context, saved []string, name func(rules.Client) string) (undone []string, err error) {
	type identity struct {
		attribute string
		digest    rules.Digest
	}
	savedOf := make(map[identity]string, len(saved))
	for _, line := range saved {
		client, _ := rules.CutClient(line)
		savedOf[identity{client.Attribute, client.Digest()}] = line
	}
	err = s.editor.Walk(ctx, catalog.Walk{NoOverrides: true}, func(p *rules.Profile) bool {
		next, _ := rules.ParseProfile(savedOf[identity{p.Attribute, p.Digest()}]) // empty if there is none
		next.Advance(s.editor.Now)
		note := func(kind, from, to string) {
			if from != "" && from != to {
				undone = append(undone, describeUndoing(kind+" "+name(p.Client), from, to))
			}
		}
		for rule, limit := range p.Limits {
			note("own limit "+rule, limit, next.Limits[rule])
		}
		note("anchor", timeText(p.Anchor), timeText(next.Anchor))
		note("scheduled change", scheduleText(p.Scheduled), scheduleText(next.Scheduled))
		return true
	})
	return undone, err
}

func describeUndoing(what, from, to string) string {
	if to == "" {
		return fmt.Sprintf("removes %s (%s)", what, from)
	}
	return fmt.Sprintf("changes %s from %s to %s", what, from, to)
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

func scheduleText(next *rules.Scheduled) string {
	if next == nil {
		return ""
	}
	words := []string{cmp.Or(next.Plan, "no plan")}
	for _, rule := range slices.Sorted(maps.Keys(next.Limits)) {
		words = append(words, rule+"="+next.Limits[rule])
	}
	return strings.Join(words, ", ") + " at " + timeText(next.At)
}
