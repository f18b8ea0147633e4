package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// sweepEvery is how often a Memory frees what has expired.
const sweepEvery = 10 * bucket.Second

// Memory is a Store in this process that behaves exactly as Redis does.
type Memory struct {
	clock func() bucket.Micros

	mu      sync.Mutex
	data    Snapshot
	sweptAt bucket.Micros
	// demands last too briefly to be in a snapshot.
	demands map[string][]wire.Demand
}

// A Snapshot is a copy of all that a Memory holds. The zero value is empty.
type Snapshot struct {
	records map[string]*record
	agents  map[int64]agentMark
	regions []wire.Region
	history history
}

// A history is how long the store has been in use without a break. Workers call it ten times a second,
// so a restart or a failover leaves a break, whether or not any agent that could prove a loss is left.
type history struct {
	last, since bucket.Micros
	// broken is false if it began with an empty store, and no agent knew better.
	broken bool
}

// agentMark is the highest batch seen from an agent. An agent that was answered
// for a higher one proves that data was lost.
type agentMark struct {
	seq, epoch int64
	heardAt    bucket.Micros
	// final is the batch's FinalSeq, or MaxID once a later run has reported all of its journal.
	final int64
	entry []byte
}

func (s Snapshot) clone() Snapshot {
	clone := Snapshot{records: map[string]*record{}, agents: map[int64]agentMark{}, regions: slices.Clone(s.regions), history: s.history}
	maps.Copy(clone.agents, s.agents)
	for key, r := range s.records {
		clone.records[key] = r.clone()
	}
	return clone
}

// NewMemory returns an empty store whose clock gives Unix time.
func NewMemory(clock func() bucket.Micros) *Memory {
	return &Memory{clock: clock, data: Snapshot{}.clone(), demands: map[string][]wire.Demand{}}
}

// Snapshot copies the store, as a replica or a dump would.
func (m *Memory) Snapshot() Snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.data.clone()
}

// Revert loses every change since a snapshot.
func (m *Memory) Revert(to Snapshot) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.data = to.clone()
}

// Beat implements Store.
func (m *Memory) Beat(_ context.Context, batches ...*wire.Batch) (Pulse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock()
	m.sweep(now)
	pulse, h := Pulse{Now: now, Epochs: make([]int64, len(batches)), Finals: make([]int64, len(batches))}, m.data.history
	if h.last == 0 || now-h.last > longestBeatGap {
		h.since, h.broken = now, h.last != 0
	}
	h.last, h.since = now, min(h.since, now)
	for i, batch := range batches {
		mark, cargo := m.data.agents[batch.Boot], cargoOf(batch)
		if mark.seq < batch.AckedSeq && (mark.heardAt >= h.since || h.since == now) { // or another agent has proved this loss
			h.since, h.broken = now, true
		}
		if now-mark.heardAt >= agentMemory || mark.seq < batch.AckedSeq {
			mark.epoch, mark.seq, mark.final = int64(now), batch.AckedSeq, 0
		}
		if len(cargo.Entry) > 0 && batch.Seq >= mark.seq {
			mark.entry = cargo.Entry
		}
		if mark.final == wire.MaxID { // it is alive, so its state folder was copied
			mark.final = 0
		}
		mark.seq, mark.heardAt, mark.final = max(mark.seq, batch.Seq), now, max(mark.final, cargo.FinalSeq)
		m.data.agents[batch.Boot], pulse.Epochs[i], pulse.Finals[i] = mark, mark.epoch, mark.final
		for _, boot := range cargo.Ended {
			ended := m.data.agents[boot]
			ended.heardAt, ended.final = cmp.Or(ended.heardAt, now), wire.MaxID
			m.data.agents[boot] = ended
		}
		m.region(batch.Region).HeardAt = now
		if len(m.data.regions) > wire.MaxRegions && i < len(batches)-1 {
			m.listRegions(now) // which keeps their number within the bound
		}
	}
	pulse.Regions, pulse.Since, pulse.Broken = m.listRegions(now), h.since, h.broken
	if len(pulse.Regions) > 0 {
		m.data.history = h
	}
	return pulse, nil
}

// Drain implements Store.
func (m *Memory) Drain(_ context.Context, region string, drained bool) ([]wire.Region, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	count := 0
	for _, other := range m.data.regions {
		if other.Drained && other.Name != region {
			count++
		}
	}
	if drained && count >= wire.MaxRegions {
		return nil, fmt.Errorf("%d regions are drained already", count)
	}
	m.region(region).Drained = drained
	return m.listRegions(m.clock()), nil
}

func (m *Memory) region(name string) *wire.Region {
	i, found := slices.BinarySearchFunc(m.data.regions, name, func(r wire.Region, name string) int { return cmp.Compare(r.Name, name) })
	if !found {
		m.data.regions = slices.Insert(m.data.regions, i, wire.Region{Name: name})
	}
	return &m.data.regions[i]
}

// listRegions forgets regions that are long silent, and the longest silent of too many.
func (m *Memory) listRegions(now bucket.Micros) []wire.Region {
	m.data.regions = slices.DeleteFunc(m.data.regions, func(r wire.Region) bool { return !r.Drained && now-r.HeardAt > regionMemory })
	count, oldest := 0, -1
	for i, r := range m.data.regions {
		if !r.Drained {
			count++
			if oldest < 0 || r.HeardAt < m.data.regions[oldest].HeardAt {
				oldest = i
			}
		}
	}
	if count > wire.MaxRegions {
		m.data.regions = slices.Delete(m.data.regions, oldest, oldest+1)
	}
	return slices.Clone(m.data.regions)
}

// Settle implements Store.
func (m *Memory) Settle(_ context.Context, _ bucket.Micros, round *Round) ([]Verdict, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock()
	verdicts := make([]Verdict, len(round.Batch.Reports))
	for i := range verdicts {
		report := &round.Batch.Reports[i]
		r := m.data.records[report.Key]
		if r == nil || now >= r.until {
			if round.bars(i) {
				verdicts[i].Grant.Status = wire.Refused
				continue
			}
			r = &record{}
			m.data.records[report.Key] = r
		}
		verdicts[i] = r.settle(now, round, report)
	}
	return verdicts, nil
}

// Reset is [Redis.Reset].
func (m *Memory) Reset(key string, stated *bucket.Limit, memory bucket.Micros) bucket.Micros {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, limit := m.clock(), limitOfKey(key, stated).Widened()
	r := m.data.records[key]
	if r == nil || now >= r.until {
		r = &record{born: now, count: limit.Count, burst: limit.Burst}
		m.data.records[key] = r
	}
	r.state.Advance(&limit, now)
	r.reset(now, memory)
	return now
}

// Used returns a bucket's consumption now, without changing it.
func (m *Memory) Used(key string, limit bucket.Limit) bucket.Milli {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock()
	r := m.data.records[key]
	if r == nil || now >= r.until {
		return 0
	}
	var state bucket.State
	state.Set(&r.state)
	limit.Count = r.count
	state.Advance(&limit, now)
	return state.Used
}

func (m *Memory) sweep(now bucket.Micros) {
	if now >= m.sweptAt && now < m.sweptAt+sweepEvery {
		return
	}
	m.sweptAt = now
	maps.DeleteFunc(m.data.records, func(_ string, r *record) bool { return now >= r.until })
	for boot, mark := range m.data.agents {
		switch silence := now - mark.heardAt; {
		case silence < agentMemory:
		case mark.final == mark.seq || silence > doubtMemory || mark.final == wire.MaxID && silence > endedMemory:
			delete(m.data.agents, boot)
		default:
			mark.entry = nil
			m.data.agents[boot] = mark
		}
	}
}
