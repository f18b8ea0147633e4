package engine

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/wire"
)

// export returns a hold as it is sent and stored.
func (e *Engine) export(m home.Moment, h *hold) *wire.Hold {
	saved := &wire.Hold{
		ID: h.id, State: h.state, At: m.Wall(), Left: min(max(0, h.until-m.Mono), 2*bucket.MaxTTL), Room: h.room.rules,
		Figures: h.figures, EndFigures: h.endFigures, Claim: int(h.claim), Remaining: h.remaining, Reset: h.reset,
	}
	for _, p := range h.parts {
		part := wire.HoldPart{Key: p.key, Tokens: p.tokens, Keeper: p.keeper}
		if p.here() {
			e.table.lockAndVisit(m, p.row, func(en *entry) { part.Policy, part.Account = en.Policy(), en.Account() })
		} else {
			part.Policy = p.row.policy
		}
		saved.Parts = append(saved.Parts, part)
	}
	if h.tallies != nil {
		saved.Tallies = *h.tallies
	}
	return saved
}

// holdOf is the inverse of export, but takes every part to be elsewhere. The hold is in no table.
func (e *Engine) holdOf(saved *wire.Hold) *hold {
	h := &hold{
		id: saved.ID, state: saved.State, figures: saved.Figures, endFigures: saved.EndFigures,
		claim: uint16(saved.Claim), remaining: saved.Remaining, reset: saved.Reset,
	}
	for _, p := range saved.Parts {
		h.parts = append(h.parts, partElsewhere(raw(p.Key), e.table.policies.share(p.Policy), p.Tokens, p.Keeper))
	}
	if len(saved.Tallies) > 0 {
		h.tallies = &saved.Tallies
	}
	return h
}

// appendHolds adds the entries of some ids. One that has gone gets an empty entry, if it must replace an earlier one. It needs Engine.mu.
func (e *Engine) appendHolds(entries []wire.JournalEntry, now bucket.Micros, holds []*hold, replace bool) []wire.JournalEntry {
	m := e.moment(now)
	for _, h := range holds {
		if replace {
			h.marks &^= holdUnsaved
		}
		if current := e.holds.byID[h.id]; current != nil {
			entries = append(entries, wire.JournalEntry{Hold: e.export(m, current), Closed: e.closed.Load()})
		} else if replace {
			entries = append(entries, wire.JournalEntry{Hold: &wire.Hold{ID: h.id}})
		}
	}
	return entries
}

// eachHoldEntries gives emit, in chunks and with no lock taken, the entries of the holds that list returns.
func (e *Engine) eachHoldEntries(now bucket.Micros, list func() []*hold, replace bool, emit func([]wire.JournalEntry)) {
	var holds []*hold
	e.turn(now, func() { holds = list() })
	for chunk := range slices.Chunk(holds, holdsPerTurn) {
		var entries []wire.JournalEntry
		e.turn(now, func() { entries = e.appendHolds(nil, now, chunk, replace) })
		emit(entries)
	}
}

func (t *holdTable) takeUnsaved() (unsaved []*hold) {
	unsaved, t.unsaved = t.unsaved, nil
	return unsaved
}

// restoreHolds carries on with the last entry of each id.
func (e *Engine) restoreHolds(now bucket.Micros, entries []wire.JournalEntry) {
	last := map[bucket.ID]int{}
	for i := range entries {
		if h := entries[i].Hold; h != nil {
			last[h.ID] = i
		}
	}
	for i := range entries {
		if h := entries[i].Hold; h != nil && last[h.ID] == i {
			e.turn(now, func() { e.inheritHold(now, h, entries[i].Closed) })
		}
	}
}

// inheritHold replaces what is known of an id by what an earlier run knew. exact is false if that may have been killed since.
// Its strict parts are then left to its account, which the ledger keeps until they have run out.
func (e *Engine) inheritHold(now bucket.Micros, saved *wire.Hold, exact bool) {
	m, t := e.moment(now), &e.holds
	if known := t.byID[saved.ID]; known != nil {
		for _, p := range known.parts {
			if p.here() {
				e.table.lockAndVisit(m, p.row, func(en *entry) {
					en.DisinheritHold(p.tokens)
					t.countHeld(en, -p.tokens)
				})
			}
		}
		t.remove(known)
	}
	restored, until := e.holdOf(saved), now+saved.Left-max(0, m.Wall()-saved.At)
	for i, p := range saved.Parts {
		part := &restored.parts[i]
		if p.Account == (wire.AccountID{}) {
			continue
		}
		part.keeper = 0
		if !exact && p.Policy.Strict && e.config.Ledger {
			continue
		}
		e.table.lockAndChange(m, p.Key, p.Policy, true, func(en *entry) {
			en.InheritHold(m, p.Account, p.Tokens, until)
			t.countHeld(en, p.Tokens)
			*part = holdPart{en.key(), en.row, p.Tokens, e.peers.seed}
		})
	}
	if !restored.homed() {
		restored.parts = slices.DeleteFunc(restored.parts, func(p holdPart) bool { return !p.here() })
	}
	if !restored.homed() && len(restored.parts) == 0 || restored.ended() && until <= now {
		return
	}
	if !exact && restored.open() && until < now+settleTime && slices.ContainsFunc(saved.Parts, func(p wire.HoldPart) bool { return p.Policy.ChargeExpired }) {
		e.moves.expiryFrom = now + settleTime
	}
	h := t.add(saved.ID, saved.Room)
	h.parts, h.promised = restored.parts, until-partGrace
	h.copyFigures(restored)
	t.setState(h, restored.state)
	e.setDeadline(h, until)
}

// quietHolds reports whether a leaving engine has nothing left to hand over. It needs Engine.mu.
func (e *Engine) quietHolds() bool {
	alone := e.homes.Load().steady.list[0].boot == e.config.Self.Boot
	return e.peers.calls == 0 && (alone || e.moves.retired || len(e.moves.strays) == 0 && e.holds.allHeldBuckets == 0)
}
