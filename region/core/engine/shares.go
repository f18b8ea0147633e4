package engine

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/fair"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// maxFairBuckets bounds those that have a gate here, and those that have a pool. Further ones serve whoever comes first.
	maxFairBuckets = 1024
	// maxUnreadAskers bounds the tenants in peers' reports that wait for a flush. Further reports are dropped.
	maxUnreadAskers = 1 << 20
	// askersPerMessage keep one within a frame of the peers' transport.
	askersPerMessage = 800
	// demandBytes bounds the demands in a batch. Those that do not fit go first the next time.
	demandBytes = 96 << 10
)

// shares are the fair buckets that are running low. Their lock comes after any other.
type shares struct {
	*common
	table *table
	// tenants counts those of all gates.
	tenants atomic.Int64
	// latest has the demands of the last step, for display.
	latest atomic.Pointer[[]wire.Demand]

	mu       sync.RWMutex
	gates    map[string]*fair.Gate
	gateList []*fair.Gate
	// askings and demands wait for the next flush.
	askings []peerAsking
	unread  int
	demands []wire.Demand

	// pools are those that are homed here. reporter.flushMu guards them.
	pools    map[string]*fair.Pool
	poolList []*fair.Pool
}

type peerAsking struct {
	from int64
	*wire.Asking
}

func (s *shares) init(t *table) {
	s.common, s.table, s.gates, s.pools = t.common, t, map[string]*fair.Gate{}, map[string]*fair.Pool{}
}

func (s *shares) gateOf(key []byte) *fair.Gate {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.gates[text(key)]
}

func (s *shares) openGate(now bucket.Micros, claim *bucket.Claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gates[text(claim.Key)] == nil && len(s.gates) < maxFairBuckets {
		g := fair.NewGate(now, string(claim.Key), claim.Policy, uint64(s.config.Self.Boot), &s.tenants)
		s.gates[g.Key()], s.gateList = g, append(s.gateList, g)
	}
}

func (s *shares) hearAsking(from int64, asking *wire.Asking) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unread < maxUnreadAskers {
		s.askings, s.unread = append(s.askings, peerAsking{from, asking}), s.unread+1+len(asking.Tenants)
	}
}

func (s *shares) hearTerms(now bucket.Micros, terms *wire.Terms) {
	if g := s.gateOf(raw(terms.Key)); g != nil {
		g.Hear(now, terms)
	}
}

// hearDemands keeps a reply's, in place of any earlier ones of the same buckets.
func (s *shares) hearDemands(demands []wire.Demand) {
	told := map[string]bool{}
	for i := range demands {
		told[demands[i].Key] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.demands = append(slices.DeleteFunc(s.demands, func(d wire.Demand) bool { return told[d.Key] }), demands...)
}

// step is each flush's work. It returns the demands for the ledger.
func (s *shares) step(m home.Moment) (demands []wire.Demand) {
	s.report(m.Mono)
	s.read(m.Mono)
	bytes, told, all := 0, 0, []wire.Demand(nil)
	s.poolList = slices.DeleteFunc(s.poolList, func(p *fair.Pool) bool {
		agents := p.Agents(m.Mono)
		if len(agents) == 0 || s.homeOf(p.Key) != s.config.Self.Boot {
			delete(s.pools, p.Key)
			return true
		}
		demand, global := s.stepPool(m, p, agents)
		all = append(all, demand)
		if global && bytes < demandBytes {
			demands, told, bytes = append(demands, demand), told+1, bytes+len(p.Key)+1024+24*len(demand.Tenants)
		}
		return false
	})
	s.latest.Store(&all)
	s.poolList = append(s.poolList[told:], s.poolList[:told]...)
	return demands
}

func (s *shares) homeOf(key string) int64 {
	return s.homes.Load().responsive.pick(xxhash.Sum64String(key))
}

// report sends what each gate has counted to its bucket's home.
func (s *shares) report(now bucket.Micros) {
	s.mu.RLock()
	gates := slices.Clone(s.gateList)
	s.mu.RUnlock()
	for _, g := range gates {
		asking, needed := g.Report(now)
		switch to := s.homeOf(g.Key()); {
		case !needed:
			s.mu.Lock()
			delete(s.gates, g.Key())
			s.gateList = slices.DeleteFunc(s.gateList, func(other *fair.Gate) bool { return other == g })
			s.mu.Unlock()
		case asking == nil:
		case to == s.config.Self.Boot:
			s.hearAsking(to, asking)
		default:
			for some := range slices.Chunk(asking.Tenants, askersPerMessage) {
				s.world.SendPeer(to, &wire.PeerMessage{Asking: &wire.Asking{Key: asking.Key, Policy: asking.Policy, Classes: asking.Classes, Tenants: some}})
			}
		}
	}
}

// read gives the pools what has come for them.
func (s *shares) read(now bucket.Micros) {
	s.mu.Lock()
	askings, demands := s.askings, s.demands
	s.askings, s.unread, s.demands = nil, 0, nil
	s.mu.Unlock()
	for _, a := range askings {
		if s.pools[a.Key] == nil && len(s.pools) < maxFairBuckets {
			s.pools[a.Key] = fair.NewPool(now-min(s.config.FlushInterval, heartbeat), a.Key)
			s.poolList = append(s.poolList, s.pools[a.Key])
		}
		if p := s.pools[a.Key]; p != nil {
			p.HearAsking(now, a.from, a.Asking)
		}
	}
	for len(demands) > 0 {
		count := 1
		for count < len(demands) && demands[count].Key == demands[0].Key {
			count++
		}
		if p := s.pools[demands[0].Key]; p != nil {
			p.HearDemands(now, demands[:count])
		}
		demands = demands[count:]
	}
}

func (s *shares) stepPool(m home.Moment, p *fair.Pool, agents []int64) (_ wire.Demand, global bool) {
	policy := s.table.policies.share(p.Policy)
	view := fair.View{Limit: &policy.Limit, Balance: float64(policy.Burst), Share: bucket.Whole}
	s.table.lockAndChange(m, p.Key, policy, false, func(en *entry) {
		view.Balance, view.CutOff = en.Balance(m)
		view.Share, global = en.Share(m), en.Global(m)
	})
	view.Moot = view.CutOff && m.Outage() && (policy.Outage == bucket.OutageAllow || policy.Outage == bucket.OutageDeny)
	terms, demand, allowance := p.Step(m.Mono, view)
	if allowance > 0 && global && !view.CutOff {
		s.table.lockAndChange(m, p.Key, policy, false, func(en *entry) { en.Allow(m, allowance) })
	}
	for _, agent := range agents {
		if agent == s.config.Self.Boot {
			s.hearTerms(m.Mono, terms)
		} else {
			s.world.SendPeer(agent, &wire.PeerMessage{Terms: terms})
		}
	}
	return demand, global
}
