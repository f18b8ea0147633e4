package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/bus"
)

const (
	// CheckInEvery is the least time between two check-ins of an agent that finds itself out of date.
	CheckInEvery = time.Second
	// settleFor is how long after its first use a store is believed. By then agents are in the roster, with what they hold.
	settleFor = 2 * CheckInEvery
	// silentAfter is when an agent counts as cut off.
	silentAfter = 5 * CheckInEvery
	// restoreWait bounds the wait for agents to put back what Redis lost.
	restoreWait = time.Minute
	lookEvery   = 50 * time.Millisecond
	// maxOutlines bounds the different files of agents that are consulted.
	maxOutlines = 32
)

// An Editor reads and changes the catalog for one command. It is not safe for concurrent use.
type Editor struct {
	// View is as of the opening or a later moment. Its Head follows the editor's changes.
	View
	client *Client
}

// Open reads the head. If Redis has lost data that live agents hold, it first waits for them to put it
// back: a change made before would pass for the newer state, and replace theirs.
func Open(ctx context.Context, client *Client) (*Editor, error) {
	e := &Editor{client: client}
	if err := e.Refresh(ctx); err != nil {
		return nil, err
	}
	return e, nil
}

// Refresh opens the editor anew. That costs one small request if nothing has changed.
func (e *Editor) Refresh(ctx context.Context) error {
	for started, again := time.Now(), false; ; again = true {
		view, err := e.client.look(ctx, again)
		if err != nil {
			return err
		}
		if view.believed() {
			e.View = view
			return nil
		}
		if ahead := view.agentAhead(); ahead >= 0 && time.Since(started) > restoreWait {
			return fmt.Errorf("the ledger has lost data that agent %s holds, and has not got it back yet: see that agent's log", view.Agents[ahead])
		}
		if !bus.Pause(ctx, view.rest()) {
			return ctx.Err()
		}
	}
}

// believed reports whether the head may be built on.
func (v View) believed() bool { return v.agentAhead() < 0 && v.Now.Sub(v.Opened).Abs() >= settleFor }

// agentAhead returns the position of one that can put back what the ledger has lost, or -1.
func (v View) agentAhead() int {
	return slices.IndexFunc(v.Agents, func(a Agent) bool { return a.Mark.Supersedes(v.Head.Mark) && !v.Silent(a) && !a.Unsealed })
}

// rest is how long to wait before another view. It grows with the roster, which Redis reads whole for each.
func (v View) rest() time.Duration {
	return lookEvery + time.Duration(len(v.Agents)+v.Unlisted)*50*time.Microsecond
}

// Silent reports whether an agent has missed many heartbeats.
func (v View) Silent(a Agent) bool { return v.Now.Sub(a.HeardAt) > silentAfter }

// Lags reports whether an agent has yet to put a state in force.
func (a Agent) Lags(behind Mark) bool {
	return a.Mark.Born != behind.Born || a.Mark.Stamp < behind.Stamp
}

// Wait returns the agents once none lags behind the editor's head, or as they are after timeout.
func (e *Editor) Wait(ctx context.Context, timeout time.Duration) (View, error) {
	for started := time.Now(); ; {
		view, err := e.client.View(ctx)
		if err != nil || time.Since(started) >= timeout || !slices.ContainsFunc(view.Agents, func(a Agent) bool { return a.Lags(e.Head.Mark) }) {
			return view, err
		}
		if !bus.Pause(ctx, view.rest()) {
			return view, ctx.Err()
		}
	}
}

// load returns slots as the editor's head has them. If they were replaced too long ago it moves on to the present head.
func (e *Editor) load(ctx context.Context, wanted ...string) (slots, error) {
	for {
		loaded, fetched := make(slots, len(wanted)), map[string]content{}
		var lacking []string
		for _, slot := range wanted {
			loaded[slot] = e.client.Shared.recall(slot, e.Head)
			if loaded[slot] == nil && len(e.Head.Parts[slot].Chunks) > 0 {
				lacking = append(lacking, slot)
			}
		}
		err := e.client.fetch(ctx, e.Head, lacking, fetched)
		for slot, c := range fetched {
			loaded[slot] = e.client.Shared.keep(slot, c)
		}
		if !errors.Is(err, errChunkGone) {
			return loaded, err
		}
		view, viewErr := e.client.View(ctx)
		if viewErr != nil || view.Head.Stamp <= e.Head.Stamp {
			return nil, fmt.Errorf("%w; if Redis evicts keys, set its maxmemory-policy to noeviction, and delete the key that ends in {catalog}:v1:head so that agents put everything back", err)
		}
		e.Head = view.Head
	}
}

// Rules returns a version of the rule set, or for 0 the one in force. The error may be ErrNoRules.
func (e *Editor) Rules(ctx context.Context, version int64) (*rules.Set, error) {
	history := e.Head.History()
	if len(history) == 0 {
		return nil, ErrNoRules
	} else if version == 0 {
		version = history[0].Version
	}
	if _, kept := e.Head.Parts[rulesSlot(version)]; !kept {
		return nil, fmt.Errorf("there is no version %d: the ledger keeps %d to %d", version, history[len(history)-1].Version, history[0].Version)
	}
	loaded, err := e.load(ctx, rulesSlot(version))
	if err != nil {
		return nil, err
	}
	return loaded.at(rulesSlot(version)).set()
}

// KnownRules returns the pushed set, if any, and an outline of each file that agents follow.
func (e *Editor) KnownRules(ctx context.Context) (sets []*rules.Set, err error) {
	if pushed, err := e.Rules(ctx, 0); err == nil {
		sets = append(sets, pushed)
	} else if !errors.Is(err, ErrNoRules) {
		return nil, err
	}
	seen := map[string]bool{"": true}
	for _, agent := range e.Agents {
		if seen[agent.OwnRules] || len(seen) > maxOutlines {
			continue
		}
		seen[agent.OwnRules] = true
		if outline := e.client.Shared.recallOutline(agent.OwnRules); outline != nil {
			sets = append(sets, outline)
			continue
		}
		data, err := e.outline(ctx, agent)
		if err != nil {
			return nil, err
		}
		// One that never came, or that is from a later release, only makes fewer names known.
		if outline, detailed, err := rules.ParseOutline(rules.File{Name: agent.String(), Data: data}); err == nil {
			sets = append(sets, outline)
			if detailed {
				e.client.Shared.keepOutline(agent.OwnRules, outline)
			}
		}
	}
	return sets, nil
}

// outline waits a moment, as an agent sends a new outline one round trip after it checks in.
func (e *Editor) outline(ctx context.Context, agent Agent) ([]byte, error) {
	for started := time.Now(); ; {
		a, err := e.client.ask(ctx, verbGet, request{Chunk: chunkRef{outlineSlot, agent.OwnRules}})
		if err != nil || len(a.Data) > 0 || time.Since(started) > CheckInEvery {
			return a.Data, err
		}
		if !bus.Pause(ctx, lookEvery) {
			return nil, ctx.Err()
		}
	}
}

// Overrides returns those that have not ended, but not the own limits in profiles.
func (e *Editor) Overrides(ctx context.Context) ([]rules.Override, error) {
	loaded, err := e.load(ctx, overridesSlot)
	if err != nil {
		return nil, err
	}
	all, err := loaded.at(overridesSlot).overrides() // anew, as the caller may change them
	return slices.DeleteFunc(append([]rules.Override{}, all...), func(o rules.Override) bool { return o.Ended(e.Now) }), err
}
