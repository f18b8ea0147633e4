package fair

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// A bucket's reserve is a scale of its refill, or its burst if that is less. These are parts of that.
const (
	// Tenants are counted below lowMark. Shares are enforced from setMark, until the bucket is back at fullMark or has enough for all.
	// Meanwhile it is kept at setMark, so that those below their share find tokens.
	lowMark, setMark, fullMark = 0.8, 0.55, 0.97
)

const (
	// scaleRequests is how many requests a scale should have room for.
	scaleRequests = 30
	// leastCut is what tenants above their share keep of it while a debt is repaid.
	leastCut = 0.05
	// The overshoot at the start of a flood is repaid at once for repayFor scales. The rest takes only repayPart of the limit, or of their shares twice that.
	repayFor, repayPart = 2.6, 0.012
	// maxPoolTenants bounds those of one class that a home tells apart. Further ones only have their agents' guards.
	maxPoolTenants = 4 * MaxClassTenants
	// maxListed tenants are told to other regions, and maxNamed of those by name.
	maxListed, maxNamed = 2048, 10
	// maxThrottles fit in a message to a peer. Further tenants only have their agents' guards.
	maxThrottles   = 8192
	maxPoolClasses = 4 * bucket.MaxClasses
	// demandLife bridges the start of an outage.
	demandLife = 3 * wire.DemandLife / 2
)

// scaleOf returns the span that shares are counted over: a second, or longer where requests are few.
func scaleOf(limit *bucket.Limit, cost float64) bucket.Micros {
	tokens := min(scaleRequests*cost, float64(limit.Burst))
	return max(bucket.Second, bucket.Micros(min(tokens*float64(limit.Period)/float64(max(limit.Count, 1)), float64(bucket.Hour))))
}

func rateOf(limit *bucket.Limit) float64 { return float64(limit.Count) / seconds(limit.Period) }

func reserveOf(limit *bucket.Limit, scale bucket.Micros) float64 {
	return min(float64(limit.Burst), rateOf(limit)*seconds(scale))
}

// A View is the bucket as its home has it.
type View struct {
	Limit *bucket.Limit
	// Balance is the tokens that it has, and Share the home's part of it. If the home is CutOff, that part is all that it shares out.
	Balance float64
	Share   bucket.Share
	CutOff  bool
	// Moot means that an outage has the bucket admit everything, or nothing.
	Moot bool
}

// A Pool works out the shares of one bucket, at its home. It is not safe for concurrent use.
type Pool struct {
	Key    string
	Policy *bucket.Policy

	classes []bucket.Class
	census  []int
	crowds  [maxPoolClasses]crowd
	// tenants are in the order of their ids, unless unsorted.
	tenants  []*tenant
	byID     map[uint64]*tenant
	unsorted bool
	// agents has when each was last heard.
	agents map[int64]bucket.Micros

	others   []wire.Demand
	othersAt bucket.Micros

	bornAt, steppedAt, scale bucket.Micros
	// contendedAt is 0 unless shares are enforced. deferred is the part of the bucket's shortfall that is being repaid slowly.
	contendedAt bucket.Micros
	deferred    float64
	// denied means that an agent has been denied by the bucket since the last step.
	denied bool
}

// NewPool returns one whose first step is to come a flush after since.
func NewPool(since bucket.Micros, key string) *Pool {
	return &Pool{Key: key, byID: map[uint64]*tenant{}, agents: map[int64]bucket.Micros{}, bornAt: since, steppedAt: since, scale: bucket.Second}
}

// Agents returns those that need terms. With none, the pool is over.
func (p *Pool) Agents(now bucket.Micros) []int64 {
	maps.DeleteFunc(p.agents, func(_ int64, heardAt bucket.Micros) bool { return now-heardAt > memory*p.scale/2 })
	return slices.Sorted(maps.Keys(p.agents))
}

// HearAsking takes an agent's report.
func (p *Pool) HearAsking(now bucket.Micros, agent int64, asking *wire.Asking) {
	p.Policy, p.agents[agent] = asking.Policy, now
	classes := make([]int, len(asking.Classes))
	for i, class := range asking.Classes {
		classes[i] = p.classOf(class)
	}
	for i := range asking.Tenants {
		told := &asking.Tenants[i]
		t, class := p.byID[told.ID], classes[told.Class]
		if class < 0 || t == nil && p.census[class] >= maxPoolTenants {
			continue
		}
		if t == nil {
			t = &tenant{id: told.ID, class: class, name: told.Name, balance: math.NaN()}
			p.tenants, p.byID[t.id], p.unsorted = append(p.tenants, t), t, true
			p.census[class]++
		}
		p.census[t.class]--
		p.census[class]++
		t.class, t.heardAt = class, now
		t.fresh.Requests, t.fresh.Asked, t.fresh.Admitted = t.fresh.Requests+told.Requests, add(t.fresh.Asked, told.Asked), add(t.fresh.Admitted, told.Admitted)
		p.denied = p.denied || told.Asked > max(told.Admitted, 0)
		if told.Clipped {
			t.clippedAt = now
		}
	}
}

// classOf returns a class's position, or -1 if there is no room for it. Agents may have different rules, so the pool keeps its own list.
func (p *Pool) classOf(class bucket.Class) int {
	at := slices.Index(p.classes, class)
	switch {
	case at >= 0:
	case len(p.classes) < maxPoolClasses:
		at, p.classes, p.census = len(p.classes), append(p.classes, class), append(p.census, 0)
	default:
		at = slices.Index(p.census, 0)
		if at >= 0 {
			p.classes[at] = class
		}
	}
	return at
}

// HearDemands takes those of the bucket's other homes.
func (p *Pool) HearDemands(now bucket.Micros, others []wire.Demand) {
	p.others, p.othersAt = others, now
}

// Step returns the terms for the region's agents and the demand for other homes. allowance is
// what the region may admit in a second, whatever the ledger has leased it.
func (p *Pool) Step(now bucket.Micros, view View) (terms *wire.Terms, demand wire.Demand, allowance float64) {
	if view.CutOff || now-p.othersAt > demandLife {
		p.others = nil
	}
	step := seconds(max(now-p.steppedAt, bucket.Millisecond))
	p.steppedAt = now
	demand = wire.Demand{Key: p.Key, Scale: p.estimate(now, step, view.Limit), Share: view.Share, Balance: view.Balance + p.deferred}
	all := p.combine(&demand)
	p.scale = all.scale
	groups, asked := p.gather()

	reserve, limit := reserveOf(view.Limit, p.scale), rateOf(view.Limit)*all.share
	fullness := all.balance / max(reserve, 1)
	switch {
	case view.Moot, fullness >= fullMark, fullness > setMark && p.deferred == 0 && asked < 0.9*limit:
		p.contendedAt, p.deferred = 0, 0
	case p.contendedAt == 0 && (all.contended || p.denied || fullness < setMark && asked > limit):
		p.contendedAt = now
	}
	contended := p.contendedAt != 0
	p.denied = false
	// The bucket's balance corrects the estimates. A surplus is shared out, and a shortfall comes from those above their share.
	// The square makes it quick near either end, and leaves it calm in between.
	off := min(fullness, 1) - setMark
	surplus := (off + 3*math.Abs(off)*off) * reserve * all.share / seconds(p.scale)
	allocate(groups, limit, limit+max(surplus, 0))

	terms = &wire.Terms{Key: p.Key, Scale: p.scale}
	demand.Contended = contended
	p.describe(&demand, groups, limit)
	if contended {
		above := aboveShare(groups)
		demand.Allotted = p.throttle(now, step, groups, min(max(1+surplus/max(above, 1e-9), leastCut), 1), terms)
		p.deferShortfall(now, step, (setMark-fullness)*reserve, reserve, min(limit, 2*above))
		allowance = partOf((1-repayPart/2)*limit, demand.Allotted, all.allotted, 1+len(p.others))
	}
	for i := 0; i < len(p.classes) && !contended; i++ {
		p.crowds[i].odds = 0
	}
	for _, t := range p.tenants {
		t.fresh = wire.Asker{}
		if !contended {
			t.balance = math.NaN()
		}
	}
	return terms, demand, allowance
}

// partOf returns a home's part of a rate: in proportion to what it has allotted, and an even part of what is left well beyond that.
func partOf(rate, own, others float64, homes int) float64 {
	const chance = 1.1
	claimed := min(rate, chance*(own+others))
	return claimed*own/max(own+others, 1e-9) + (rate-claimed)/float64(homes)
}

// estimate updates the tenants' rates, forgets those that are silent, and returns the scale that the region's requests call for.
func (p *Pool) estimate(now bucket.Micros, step float64, limit *bucket.Limit) bucket.Micros {
	var asked, requests float64
	p.tenants = slices.DeleteFunc(p.tenants, func(t *tenant) bool {
		silent := now-t.heardAt > memory*p.scale
		if silent {
			delete(p.byID, t.id)
			p.census[t.class]--
		}
		return silent
	})
	if p.unsorted {
		slices.SortFunc(p.tenants, func(a, b *tenant) int { return cmp.Compare(a.id, b.id) })
		p.unsorted = false
	}
	for _, t := range p.tenants {
		isNew := t.requests == 0
		t.estimate(step, seconds(p.scale), seconds(now-p.bornAt))
		p.crowds[t.class].note(t, isNew && t.fresh.Requests == 1)
		asked, requests = asked+t.asked, requests+t.requests
	}
	for i := range p.classes {
		p.crowds[i].project(step, seconds(p.scale))
	}
	return scaleOf(limit, asked/max(requests, 1e-9))
}

// A consensus is what all homes can make of each other's demands, and so steer by alike.
type consensus struct {
	scale bucket.Micros
	// share is the part of the limit that they have between them. The rest is a cut-off region's.
	share, balance float64
	// contended and allotted are the others'.
	contended bool
	allotted  float64
}

func (p *Pool) combine(own *wire.Demand) consensus {
	all, shares := consensus{scale: own.Scale, balance: own.Balance}, own.Share
	for i := range p.others {
		d := &p.others[i]
		all.scale, all.contended, all.allotted = max(all.scale, d.Scale), all.contended || d.Contended, all.allotted+d.Allotted
		all.balance, shares = all.balance+d.Balance, shares+d.Share
	}
	all.balance /= float64(1 + len(p.others))
	all.share = float64(min(shares, bucket.Whole)) / float64(bucket.Whole)
	return all
}

// gather returns what tenants want over all regions, by class and in all.
func (p *Pool) gather() (groups []group, asked float64) {
	for _, t := range p.tenants {
		t.elsewhere = 0
	}
	var wants [maxPoolClasses][]want
	strangers := map[uint64]int{}
	for i := range p.others {
		d := &p.others[i]
		classes := make([]int, len(d.Classes))
		for j, c := range d.Classes {
			classes[j] = p.classOf(c.Class)
			if classes[j] >= 0 && c.Unlisted > 0 {
				wants[classes[j]] = append(wants[classes[j]], want{c.UnlistedRate / float64(c.Unlisted), float64(c.Unlisted)})
			}
		}
		for _, told := range d.Tenants {
			class := classes[told.Class]
			if t := p.byID[told.ID]; t != nil {
				t.elsewhere += told.Asked
			} else if at, met := strangers[told.ID]; met && class >= 0 && at < len(wants[class]) {
				wants[class][at].rate += told.Asked
			} else if class >= 0 {
				strangers[told.ID], wants[class] = len(wants[class]), append(wants[class], want{told.Asked, 1})
			}
		}
	}
	for _, t := range p.tenants {
		wants[t.class] = append(wants[t.class], want{t.global(), 1})
	}
	for i, class := range p.classes {
		wants[i] = append(wants[i], p.crowds[i].unseen)
		groups = append(groups, group{Class: class, wants: wants[i]})
		for _, w := range wants[i] {
			asked += w.rate * w.tenants
		}
	}
	return groups, asked
}

// deferShortfall keeps what is left of a flood's overshoot from costing any tenant much of its share.
func (p *Pool) deferShortfall(now bucket.Micros, step, shortfall, reserve, repayers float64) {
	if age := seconds(now-p.contendedAt) - repayFor*seconds(p.scale); age >= 0 && age < step {
		p.deferred = shortfall
	}
	p.deferred = max(0, p.deferred-repayPart*repayers*step+min(0, shortfall+reserve/5))
}

// aboveShare returns the shares of the tenants that ask for more, from whom a shortfall is taken. Floors are spared.
func aboveShare(groups []group) (above float64) {
	for i := range groups {
		g := &groups[i]
		for _, w := range g.wants {
			if share := g.level * float64(g.Weight); w.rate > share && !g.floored {
				above += share * w.tenants
			}
		}
	}
	return above
}

// throttle fills in terms, and returns what they admit in a second.
func (p *Pool) throttle(now bucket.Micros, step float64, groups []group, cut float64, terms *wire.Terms) (allotted float64) {
	for i := range groups {
		terms.Shares = append(terms.Shares, wire.ClassTerms{ClassShare: groups[i].share()})
	}
	for _, t := range p.tenants {
		own := cut
		if groups[t.class].floored {
			own = 1
		}
		share := terms.Shares[t.class].Rate
		pass, budget := t.settle(now, step, seconds(p.scale), share, own)
		allotted += pass * t.asked
		p.crowds[t.class].count(t, own*share, step)
		clipped := t.clippedAt != 0 && now-t.clippedAt < memory*p.scale
		if len(terms.Throttles) < maxThrottles && (pass < 1 || clipped || t.global() > share/2) {
			terms.Throttles = append(terms.Throttles, wire.Throttle{ID: t.id, Pass: pass, Budget: budget})
		}
	}
	for i := range groups {
		terms.Shares[i].Odds = p.crowds[i].adjust(step, seconds(p.scale), terms.Shares[i].Rate, cut)
	}
	return allotted
}

// describe fills in a demand's classes, and lists the tenants that might be above their share if they asked as much of every region.
func (p *Pool) describe(d *wire.Demand, groups []group, limit float64) {
	for i := range groups {
		d.Classes = append(d.Classes, wire.ClassDemand{ClassShare: groups[i].share()})
		class, unseen := &d.Classes[i], p.crowds[i].unseen
		class.Rate, class.Unlisted = min(class.Rate, limit), int64(unseen.tenants)
		class.Asked, class.UnlistedRate = unseen.rate*unseen.tenants, unseen.rate*unseen.tenants
	}
	var heavy []*tenant
	for _, t := range p.tenants {
		class := &d.Classes[t.class]
		class.Asked, class.Admitted = class.Asked+t.asked, class.Admitted+t.admitted
		class.Unlisted, class.UnlistedRate = class.Unlisted+1, class.UnlistedRate+t.asked
		if t.asked*float64(2+len(p.others)) > class.Rate || t.elsewhere > 0 && 2*t.global() > class.Rate {
			heavy = append(heavy, t)
		}
	}
	slices.SortFunc(heavy, func(a, b *tenant) int { return cmp.Or(cmp.Compare(b.global(), a.global()), cmp.Compare(a.id, b.id)) })
	for i, t := range heavy[:min(len(heavy), maxListed)] {
		told, class := wire.TenantDemand{ID: t.id, Class: t.class, Asked: t.asked, Admitted: t.admitted}, &d.Classes[t.class]
		if i < maxNamed {
			told.Name = t.name
		}
		d.Tenants, class.Unlisted, class.UnlistedRate = append(d.Tenants, told), class.Unlisted-1, max(0, class.UnlistedRate-t.asked)
	}
}
