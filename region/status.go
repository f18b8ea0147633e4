package region

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/cluster/gossip"
	"github.com/quotasync/quotasync/region/core/engine"
	"github.com/quotasync/quotasync/region/door"
	"github.com/quotasync/quotasync/region/state/follow"
	"github.com/quotasync/quotasync/region/state/journal"
	"github.com/quotasync/quotasync/region/state/xds"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/ledger"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

// Status is what /v1/status shows. docs/reference/agent.md describes the fields.
type Status struct {
	Region        string                `json:"region"`
	Name          string                `json:"name"`
	Version       string                `json:"version"`
	UptimeSeconds int64                 `json:"uptime_seconds"`
	Ready         bool                  `json:"ready"`
	Socket        string                `json:"socket"`
	Ledger        uplink.State          `json:"ledger"`
	RoundTripMS   float64               `json:"round_trip_ms"`
	Rules         RulesStatus           `json:"rules"`
	Keys          int                   `json:"keys"`
	Backlog       int                   `json:"backlog"`
	Holds         int                   `json:"holds"`
	IDs           int                   `json:"ids"`
	Members       []gossip.Member       `json:"members"`
	Regions       []ledger.RegionStatus `json:"regions"`
	Catalog       *follow.Status        `json:"catalog,omitempty"`
	XDS           *xds.Status           `json:"xds,omitempty"`
	Journal       *journal.Stats        `json:"journal,omitempty"`
	// Prefix, NATSRefusals and Skew are for an agent with a ledger. Skew is that of the host's clock against the ledger's.
	Prefix       wire.Prefix   `json:"prefix,omitempty"`
	NATSRefusals []bus.Refusal `json:"nats_refusals,omitempty"`
	Skew         *ledger.Skew  `json:"skew,omitempty"`
	// GossipRefusals counts the messages that the pool has turned away since the start.
	GossipRefusals int64 `json:"gossip_refusals,omitempty"`
	// Unpriced counts, by rule, the requests that lacked the attribute which gives their cost.
	Unpriced map[string]uint64 `json:"unpriced,omitempty"`
	// Degraded says in words what needs an operator's attention.
	Degraded []string `json:"degraded"`

	// faults are those of the reasons under Degraded that change how limits are enforced.
	faults []string
	// outsiders name the agents that have this region but are not in its gossip pool.
	outsiders []string
}

// RulesStatus describes the set in force. Error is why a newer one was refused.
type RulesStatus struct {
	Version string `json:"version"`
	Count   int    `json:"count"`
	Error   string `json:"error,omitempty"`
}

// Status returns the agent's present state.
func (a *Agent) Status() Status {
	stats := a.stats()
	s := Status{
		Region: a.self.Region, Name: a.self.Name, Version: a.config.Version, Socket: a.config.Socket,
		UptimeSeconds: int64(time.Since(a.world.started).Seconds()), Ready: a.ready() == nil,
		Ledger: ledgerState(stats), RoundTripMS: float64(stats.RoundTrip) / float64(bucket.Millisecond),
		Keys: stats.Keys, Backlog: stats.Backlog, Holds: stats.Holds, IDs: stats.IDs,
		Regions: ledger.DescribeRegions(stats.Regions), Unpriced: a.metrics.unpriced(), GossipRefusals: a.gossipRefusals.Load(),
	}
	if s.Ledger != uplink.Embedded {
		s.Prefix, s.NATSRefusals = a.config.Prefix, a.config.NATS.Tally.Refusals(time.Now())
	}
	if s.Ledger == uplink.Connected {
		asked := a.ledgerTime()
		s.Skew = new(ledger.SkewOf(time.Now(), asked, a.ledgerTime().Add(stats.RoundTrip.Duration())))
	}
	if set := a.rules.Load(); set != nil {
		s.Rules.Version, s.Rules.Count = set.Version(), len(set.Rules())
	}
	if a.journal != nil {
		s.Journal = new(a.journal.Stats())
	}
	if a.xds != nil {
		s.XDS = new(a.xds.Status())
	}
	if a.catalog != nil {
		s.Catalog = new(a.catalog.Status())
		s.Rules.Error = s.Catalog.Refusal
	}
	a.mu.Lock()
	s.Members = slices.Clone(a.members)
	if a.rulesError != nil {
		s.Rules.Error = a.rulesError.Error()
	}
	s.outsiders = a.outsiders.names(time.Now())
	a.mu.Unlock()
	s.faults = a.recentFaults()
	s.Degraded = append(a.degraded(&s), s.faults...)
	return s
}

func (a *Agent) degraded(s *Status) []string {
	reasons := []string{}
	add := func(applies bool, reason string) {
		if applies {
			reasons = append(reasons, reason)
		}
	}
	set, conn := a.rules.Load(), a.world.ledger.Load()
	natsUp := conn != nil && conn.Connected()
	add(set == nil, "there are no rules, so every check is an error")
	add(s.Rules.Error != "", "the latest rules were refused, and the last good set is in force")
	add(set != nil && a.unlisted(set), fmt.Sprintf("region %q is not in the rules' regions, so it has the smallest weight", s.Region))
	add(s.Ledger == uplink.Unreachable && !natsUp, "the ledger is unreachable: there is no connection to NATS")
	add(s.Ledger == uplink.Unreachable && natsUp,
		"the ledger is unreachable: NATS is connected, so check the ledger workers, their --prefix and Redis")
	add(len(s.outsiders) > 0, fmt.Sprintf("agents %q have this region but are not in its gossip pool", s.outsiders))
	add(a.keys.Problem() != nil, "the key file was refused, and the last good keys are in force")
	add(a.tls.stale(), "a TLS file of --listen was refused, and the last good one is in force")
	add(s.Keys >= a.config.MaxKeys, "the table of keys is full, so the largest rule gives way; a flood needs no action, but if its clients are real, raise --max-keys")
	cutShort := a.rulesCutShort(set)
	add(len(cutShort) > 0, "there were too many quotas"+underRules(cutShort)+" to fetch them all, so "+cutShortEffect)
	if s.XDS != nil {
		add(!s.XDS.Connected, "no rules are coming from the xDS server: "+s.XDS.Error)
	}
	if s.Catalog != nil {
		add(len(s.Catalog.Ignored) > 0, "some overrides do not fit the rules, and are ignored")
	}
	if s.Journal != nil {
		add(s.Journal.Damage != "", "at the start, the journal could not be read in full: "+s.Journal.Damage)
		add(s.Journal.Error != "", "the journal cannot be written: "+s.Journal.Error)
	}
	return reasons
}

func ledgerState(stats engine.Stats) uplink.State {
	switch {
	case !stats.Attached:
		return uplink.Embedded
	case stats.Heard && !stats.Outage:
		return uplink.Connected
	default:
		return uplink.Unreachable
	}
}

func (a *Agent) ready() error {
	switch {
	case !a.serving.Load():
		return errors.New("the agent is starting or stopping")
	case a.rules.Load() == nil:
		return door.ErrNoRules
	}
	return nil
}
