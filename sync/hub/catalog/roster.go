package catalog

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
)

const (
	// RememberedFor is how long a silent agent is still listed, and waited for.
	RememberedFor = time.Minute
	// maxListed keeps a view within a NATS message. Further agents are only counted.
	maxListed = 1000
)

// An Entry is what an agent has the ledger's roster say of it.
type Entry struct {
	Agent Agent `json:"agent,omitzero"`
	// Seal is that of the agent's Mark.
	Seal Seal `json:"seal,omitempty"`
	// Heartbeats is set by an agent whose batches carry its entry, so that a check-in need not record it.
	Heartbeats bool `json:"heartbeats,omitempty"`
	// Left tells commands to wait for the agent no longer.
	Left bool `json:"left,omitempty"`
}

// Encode returns the entry as batches carry it, which is also the form of a check-in.
func (e Entry) Encode() []byte { return bus.Encode(&request{Entry: e}) }

// DecodeEntry is the inverse of Encode.
func DecodeEntry(data []byte) (Entry, error) {
	var r request
	err := bus.Decode(data, &r)
	return r.Entry, err
}

// Describe returns an entry with its agent as commands see it.
func (s *Service) Describe(e Entry, heardAt time.Time) Entry {
	sealer := s.sealer()
	e.Agent.HeardAt, e.Agent.Unsealed = heardAt.UTC(), sealer.on() && sealer.keyOf(e.Seal, e.Agent.Mark) < 0
	return e
}

func (s *Service) agents(ctx context.Context, now time.Time) (agents []Agent, err error) {
	var entries []Entry
	if s.config.Others != nil {
		if entries, err = s.config.Others(ctx, now); err != nil {
			return nil, err
		}
	}
	err = s.config.Roster(ctx, func(data []byte, heardAt bucket.Micros) {
		if entry, err := DecodeEntry(data); err == nil {
			entries = append(entries, s.Describe(entry, time.UnixMicro(int64(heardAt))))
		}
	})
	// Of several runs with one ID, the last to be heard counts.
	slices.SortFunc(entries, func(a, b Entry) int { return b.Agent.HeardAt.Compare(a.Agent.HeardAt) })
	seen := map[string]bool{}
	for _, entry := range entries {
		if !seen[entry.Agent.ID] && !entry.Left && now.Sub(entry.Agent.HeardAt) < RememberedFor {
			agents = append(agents, entry.Agent)
		}
		seen[entry.Agent.ID] = true
	}
	return agents, err
}

func (s *Service) view(ctx context.Context, r *request) (a answer, err error) {
	v := &a.View
	if v.Now, err = s.store.now(ctx); err != nil {
		return a, err
	}
	opened, err := s.store.redis.Get(ctx, s.store.key("opened")).Int64()
	if err != nil {
		return a, err
	}
	var agents []Agent
	if !r.NoRoster {
		if agents, err = s.agents(ctx, v.Now); err != nil {
			return a, err
		}
	}
	for _, agent := range agents {
		if !agent.Profiles {
			v.Outdated++
		}
	}
	// The head is read last, so that an agent is ahead of it only if data was lost.
	if r.Have.Stamp != 0 {
		v.Head.Mark, err = s.store.mark(ctx)
		a.SameParts = v.Head.Mark == r.Have
	}
	a.Layered = true
	if err == nil && !a.SameParts {
		v.Head, err = s.store.head(ctx, s.store.redis)
	}
	rank := func(a Agent) int {
		return slices.Index([]bool{a.Mark != v.Head.Mark, a.Refusal != "", a.OwnRules != "", true}, true)
	}
	slices.SortFunc(agents, func(a, b Agent) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Region, b.Region), cmp.Compare(a.Name, b.Name))
	})
	v.Opened, v.Agents, v.Unlisted = time.UnixMicro(opened), agents[:min(len(agents), maxListed)], max(0, len(agents)-maxListed)
	return a, err
}
