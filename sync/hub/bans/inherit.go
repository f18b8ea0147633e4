package bans

import (
	"fmt"
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
)

// exportItems keeps a part of an export small, however long its keys.
const exportItems = 100

// An export is a part of a board, for the agent that takes over from its own.
type export struct {
	bus.Header
	Items []exported `json:"items"`
}

// An exported item is a ban if it has an end, and else a counter.
type exported struct {
	Key      []byte        `json:"key"`
	From     bucket.Micros `json:"from_us"`
	Until    bucket.Micros `json:"until_us,omitempty"`
	Unshared bool          `json:"unshared,omitempty"`
	By       string        `json:"by,omitempty"`
	After    int64         `json:"after,omitempty"`
	Within   bucket.Micros `json:"within_us,omitempty"`
	For      bucket.Micros `json:"for_us,omitempty"`
	Slot     int64         `json:"slot,omitempty"`
	Counts   [slots]int64  `json:"counts,omitzero"`
}

// Export emits the board's bans and counters in parts, with no lock taken.
func (b *Board) Export(emit func([]byte)) {
	b.mu.RLock()
	items := make([]exported, 0, len(b.bans)+len(b.counters))
	for key, ban := range b.bans {
		items = append(items, exported{Key: []byte(key), From: ban.from, Until: ban.until, By: ban.by, Unshared: b.unshared[key]})
	}
	for key, c := range b.counters {
		items = append(items, exported{
			Key: []byte(key), From: c.started, After: c.terms.After, Within: c.terms.Within, For: c.terms.For, Slot: c.slot, Counts: c.counts,
		})
	}
	b.mu.RUnlock()
	for part := range slices.Chunk(items, exportItems) {
		emit(bus.Encode(&export{Items: part}))
	}
}

// Import takes in a part of an export, and keeps the longer ban and the higher count. A repeat changes nothing.
func (b *Board) Import(now bucket.Micros, data []byte) error {
	var part export
	if err := bus.Decode(data, &part); err != nil {
		return fmt.Errorf("read exported bans: %w", err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, item := range part.Items {
		switch key := string(item.Key); {
		case item.Until > max(now, b.bans[key].until):
			b.setBan(key, ban{item.From, item.Until, item.By})
			b.cursor = 0
			if item.Unshared { // the log may have lifted it meanwhile
				b.unshared[key] = true
			}
		case item.Within >= slots && item.Slot >= 0 && b.bans[key].until <= now:
			theirs := &counter{
				key: key, terms: bucket.Ban{After: item.After, Within: item.Within, For: item.For}, started: item.From, slot: item.Slot, counts: item.Counts,
			}
			if ours := b.counters[key]; ours == nil && len(b.counters) < maxBuckets {
				b.counters[key] = theirs
			} else if ours != nil && sameTerms(ours.terms, theirs.terms) && theirs.add(now, 0) > ours.add(now, 0) {
				ours.slot, ours.counts = theirs.slot, theirs.counts
			}
		}
	}
	return nil
}
