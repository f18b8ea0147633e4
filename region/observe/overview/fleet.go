package overview

import (
	"maps"
	"time"

	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// maxAgents are merged. Of a larger fleet only one agent in 2, 4, 8 or more is asked, and the view says so.
	maxAgents = 2000
	// maxFleetRules are counted in one region's second. Further ones count only in the total.
	maxFleetRules = 64
	// reportKeys of the busiest keys, and as many of the most denied, are in a report.
	reportKeys = 32
	// forgetAfter is how long a silent agent stays listed, unless gossip still has it.
	forgetAfter = time.Minute
)

// A fleet is the sum of the reports that one agent has heard.
type fleet struct {
	agents map[int64]*heardAgent
	// seconds has counts by second, region and rule.
	seconds map[int64]map[string]map[string]Counts
	// from is the first second that every agent was asked for, or 0 until they have been.
	from int64
	// subset is the agents that are asked and merged.
	subset subset
}

// A subset is one in oneIn of all agents, picked by their random boot ids so that the viewer is among them.
type subset struct{ viewer, oneIn int64 }

func (s subset) has(boot int64) bool { return s.oneIn <= 1 || boot%s.oneIn == s.viewer%s.oneIn }

type heardAgent struct {
	Agent
	heardAt time.Time
	// through is the last second that was merged, so that none counts twice.
	through int64
	hitters []hitter
	shares  map[string]wire.Shares
}

func newFleet(viewer int64) *fleet {
	return &fleet{agents: map[int64]*heardAgent{}, seconds: map[int64]map[string]map[string]Counts{}, subset: subset{viewer, 1}}
}

func (f *fleet) hear(now time.Time, r *report) {
	for f.agents[r.Boot] == nil && f.subset.has(r.Boot) && len(f.agents) >= maxAgents {
		f.subset.oneIn *= 2
		maps.DeleteFunc(f.agents, func(boot int64, _ *heardAgent) bool { return !f.subset.has(boot) })
	}
	if !f.subset.has(r.Boot) { // an older release answers whether or not it is asked
		return
	}
	agent := f.agents[r.Boot]
	if agent == nil {
		agent = new(heardAgent)
		f.agents[r.Boot] = agent
	}
	agent.Agent, agent.heardAt, agent.hitters = r.Agent, now, r.Hitters[:min(len(r.Hitters), 2*reportKeys)]
	agent.shares = nil
	if len(r.Shares) <= MaxFairBuckets {
		agent.shares = r.Shares
	}
	for _, s := range r.Seconds {
		if s.At > agent.through && s.At >= now.Unix()-historySeconds && s.At <= now.Unix() {
			f.add(r.Agent.Region, s)
			agent.through = s.At
		}
	}
	agent.through = max(agent.through, min(r.Through, now.Unix()))
}

func (f *fleet) add(region string, s second) {
	regions := f.seconds[s.At]
	if regions == nil {
		regions = map[string]map[string]Counts{}
		f.seconds[s.At] = regions
	}
	rules := regions[region]
	if rules == nil {
		if len(regions) >= wire.MaxRegions {
			return
		}
		rules = map[string]Counts{allRules: {}}
		regions[region] = rules
	}
	for rule, counts := range s.Rules {
		if sum, known := rules[rule]; known || len(rules) <= maxFleetRules {
			rules[rule] = sum.plus(counts)
		}
	}
}

func (f *fleet) forget(now time.Time) {
	maps.DeleteFunc(f.agents, func(_ int64, a *heardAgent) bool { return now.Sub(a.heardAt) > forgetAfter })
	maps.DeleteFunc(f.seconds, func(at int64, _ map[string]map[string]Counts) bool { return at < now.Unix()-historySeconds })
	if f.subset.oneIn > 1 && len(f.agents) < maxAgents*2/5 { // twice as many then fit, with room to spare
		f.subset.oneIn /= 2
	}
}

// agentsPerSecond bounds the reports that a watcher takes in: a larger fleet is asked less often.
const agentsPerSecond = 200

func (f *fleet) intervalSeconds() int64 { return int64(1 + max(len(f.agents)-1, 0)/agentsPerSecond) }

// backlogSeconds, over all agents, bounds the history that one ask can bring.
const backlogSeconds = 6000

func (f *fleet) depth() int64 {
	return max(min(historySeconds, backlogSeconds/int64(max(len(f.agents), 1))), f.intervalSeconds()+resendSeconds)
}
