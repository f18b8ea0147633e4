package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/bus"
)

const (
	// conflictPatience bounds how long a change is redone because others came first.
	conflictPatience = 2 * time.Minute
	// maxInline bytes of chunks go along with a commit, and as many of lines with its broadcast. With more, they are put and fetched.
	maxInline = 128 << 10
)

// A proposal is a change to commit.
type proposal struct {
	contents map[string]content
	// read are slots that must not have changed either.
	read []string
	// plans and profiles are the lines that lead to the contents, if they are few.
	plans, profiles []line
}

// request returns the commit, and the contents that differ from the head's.
func (c *proposal) request(head Head) (r request, changed map[string]content) {
	r = request{Parts: map[string]part{}, Expect: map[string]string{}, Have: head.Mark}
	changed = map[string]content{}
	for _, slot := range c.read {
		r.Parts[slot], r.Expect[slot] = head.Parts[slot], head.Parts[slot].id()
	}
	inline := 0
	for _, slot := range slices.Sorted(maps.Keys(c.contents)) {
		next, held := c.contents[slot], head.Parts[slot].id()
		if held == next.id() {
			continue
		}
		r.Parts[slot], r.Expect[slot], changed[slot] = next.part, held, next
		if len(next.Chunks) == 1 && inline+len(next.data) <= maxInline {
			r.Chunks, inline = append(r.Chunks, inlineChunk{chunkRef{slot, next.Chunks[0]}, next.data}), inline+len(next.data)
		}
		if next.Revision != nil {
			r.Have = Mark{} // the ledger adds its time
		}
	}
	for _, n := range c.plans {
		r.Edits = append(r.Edits, n.assignment())
	}
	inline = 0
	for _, n := range c.profiles {
		if text := n.appendTo(nil); inline+len(text) <= maxInline {
			r.Profiles, inline = append(r.Profiles, string(text)), inline+len(text)
		}
	}
	return r, changed
}

// change commits what build proposes for the editor's head, and builds
// it again for as long as others get to the same slots first.
func (e *Editor) change(ctx context.Context, build func() (proposal, error)) error {
	var firstConflict time.Time
	for attempt := 0; ; attempt++ {
		started := time.Now()
		c, err := build()
		if err != nil {
			return err
		}
		if conflict, err := e.commit(ctx, &c); err != nil || !conflict {
			return err
		}
		if attempt == 0 {
			firstConflict = time.Now()
		} else if time.Since(firstConflict) > conflictPatience {
			return errors.New("other changes kept coming first, so this one was not made: try again")
		}
		if longest := backoff(attempt, time.Since(started)); longest > 0 {
			if !bus.Pause(ctx, rand.N(longest)) {
				return ctx.Err()
			}
			if err := e.Refresh(ctx); err != nil {
				return err
			}
		}
	}
}

func (e *Editor) commit(ctx context.Context, c *proposal) (conflict bool, err error) {
	r, changed := c.request(e.Head)
	if len(changed) == 0 {
		return false, nil
	}
	next := e.Head.with(e.Head.Mark, r.Parts)
	if err := next.check(); err != nil {
		return false, err
	}
	a, err := e.client.send(ctx, verbCommit, r, changed)
	switch {
	case errors.Is(err, bus.ErrNoAnswer):
		return false, fmt.Errorf("the change was made either whole or not at all, and is safe to repeat: %w", err)
	case err != nil:
		return false, err
	case e.Head.Supersedes(a.Head.Mark):
		return false, errors.New("the ledger lost data during the change, which was not made: try again")
	case a.SameParts:
		a.Head.Parts = next.Parts
	}
	e.Head = a.Head
	e.client.Shared.noteHead(e.Head)
	if !a.Conflict {
		for slot, c := range changed {
			e.client.Shared.keep(slot, c)
		}
	}
	return a.Conflict, nil
}

// AnyVersion makes a push replace whichever rule set is in force.
const AnyVersion = -1

// A Push is a rule set to put in force.
type Push struct {
	Set      *rules.Set
	By, Note string
	// IfVersion is the version that must be in force, 0 for none, or AnyVersion.
	IfVersion int64
}

// A VersionError means that a push was not made, because another version is in force than it requires.
type VersionError struct{ error }

// CheckVersion returns a VersionError unless the head is as the push requires.
func (p Push) CheckVersion(head Head) error {
	if current := head.Current().Version; p.IfVersion != AnyVersion && p.IfVersion != current {
		return VersionError{fmt.Errorf("the version in force is %d, not %d, so nothing was changed", current, p.IfVersion)}
	}
	return nil
}

// contents is empty if the same files are in force.
func (p Push) contents(head Head, leastVersion int64) map[string]content {
	current := head.Current()
	if p.Set == nil || p.Set.Version() == current.Hash {
		return map[string]content{}
	}
	next := newContent(wrap(p.Set.Files()), 0)
	next.Revision = &Revision{Version: max(current.Version+1, leastVersion), Hash: p.Set.Version(), Rules: len(p.Set.Rules()), By: p.By, Note: p.Note}
	return map[string]content{rulesSlot(next.Revision.Version): next}
}

// Push makes a set the next version, unless it is already in force.
func (e *Editor) Push(ctx context.Context, push Push) error {
	return e.change(ctx, func() (proposal, error) {
		return proposal{contents: push.contents(e.Head, 0)}, push.CheckVersion(e.Head)
	})
}

// Assign applies all edits or none. One with no plan takes its client off any.
func (e *Editor) Assign(ctx context.Context, edits []rules.Assignment) (total Tally, err error) {
	writes, counters := make([]Write, len(edits)), make([]*int, len(edits))
	for i := range edits {
		writes[i] = Write{Client: edits[i].Client, PlanAtOnce: true, Edit: func(p *rules.Profile) error {
			plan := edits[i].Plan
			counters[i], p.Plan = total.CounterOf(p.Plan != "", plan != "", p.Plan == plan), plan
			return nil
		}}
	}
	if err := e.EditAll(ctx, writes); err != nil {
		return total, err
	}
	for _, counter := range counters {
		*counter++
	}
	return total, nil
}

// SetOverride replaces the override of the same rule and clients, and reports whether there was
// one. With no limit it only removes it. One that names one attribute is that client's own limit.
func (e *Editor) SetOverride(ctx context.Context, o rules.Override) (existed bool, err error) {
	if len(o.Clients) == 1 {
		err = e.Edit(ctx, Write{Client: o.Clients[0], Override: o.Rule, Edit: func(p *rules.Profile) error {
			was, limit := p.Limits[o.Rule], o.OwnLimit()
			existed = was != ""
			p.SetLimit(o.Rule, limit)
			// A change of plan that is already scheduled must not lift a block.
			if next := p.Scheduled; next != nil && (limit != "" || next.Limits[o.Rule] == was) {
				next.SetLimit(o.Rule, limit)
			}
			return nil
		}})
		return existed, err
	}
	err = e.change(ctx, func() (proposal, error) {
		all, err := e.Overrides(ctx)
		before := len(all)
		all = slices.DeleteFunc(all, func(other rules.Override) bool {
			return other.Rule == o.Rule && slices.EqualFunc(other.Clients, o.Clients, func(a, b rules.Client) bool { return identify(a) == identify(b) })
		})
		existed = len(all) < before
		if o.Limit != "" {
			all = append(all, o)
		}
		return proposal{contents: map[string]content{overridesSlot: overridesContent(all)}}, err
	})
	return existed, err
}
