package overview

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// maxLookupKeys of a look-up's buckets get a state.
	maxLookupKeys = 32
	maxStates     = 2 * wire.MaxRegions * maxLookupKeys
	// maxLookups ask the fleet at a time. Further ones get only this agent's states.
	maxLookups = 2
)

// BucketStates returns the buckets as each region knows them, by region. Only agents that decide one of them answer.
// For a pattern of keys, each agent names the buckets that it has been denying, without figures.
func (a *Aggregator) BucketStates(ctx context.Context, keys []string) []BucketState {
	keys = keys[:min(len(keys), maxLookupKeys)]
	if len(keys) == 0 || a.config.Self().Ledger != uplink.Connected {
		return a.inspect(keys)
	}
	a.mu.Lock()
	a.serial++
	serial, welcome := a.serial, len(a.lookups) < maxLookups
	if welcome {
		a.lookups[serial] = nil
	}
	a.mu.Unlock()
	message := ask{Version: messageVersion, From: a.config.Boot, Serial: serial, Keys: keys}
	if welcome && a.config.Publish(askSubject(a.config.Prefix), wire.EncodeJSON(message)) == nil {
		bus.Pause(ctx, a.config.Wait)
	}
	found := a.inspect(keys)
	a.mu.Lock()
	found = append(found, a.lookups[serial]...)
	delete(a.lookups, serial)
	a.mu.Unlock()
	order := func(x, y BucketState) int {
		return cmp.Or(cmp.Compare(x.Region, y.Region), cmp.Compare(x.Agent, y.Agent), cmp.Compare(x.Key, y.Key))
	}
	slices.SortStableFunc(found, order)
	return slices.CompactFunc(found, func(x, y BucketState) bool { return order(x, y) == 0 })
}

func (a *Aggregator) inspect(keys []string) (found []BucketState) {
	var patterns []string
	for _, key := range keys[:min(len(keys), maxLookupKeys)] {
		if rules.IsKeyPattern(key) {
			patterns = append(patterns, key)
		} else if state, here := a.config.Inspect(key); here {
			found = append(found, state)
		}
	}
	for _, key := range a.Denied(patterns) {
		found = append(found, BucketState{Key: key})
	}
	return found
}

// Denied returns the keys that fit a pattern, of those that this agent denied in the last minute, the
// most denied first. It reads only the recorder, whose size is fixed, and returns at most maxLookupKeys.
func (a *Aggregator) Denied(patterns []string) (keys []string) {
	if len(patterns) == 0 {
		return nil
	}
	patterns = patterns[:min(len(patterns), maxLookupKeys)]
	all := a.config.Recorder.lastMinute()
	maps.DeleteFunc(all, func(key string, h hitter) bool {
		return h.Denied == 0 || !slices.ContainsFunc(patterns, func(pattern string) bool { return rules.KeyFits(key, pattern) })
	})
	for _, h := range all.top(maxLookupKeys, byDenied) {
		keys = append(keys, h.Key)
	}
	return keys
}
