package fair

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// MaxClassTenants bounds the tenants of one class that a gate tells apart.
	MaxClassTenants = 4096
	// MaxTenants bounds those of all an agent's gates.
	MaxTenants = 1 << 17
	// Overflow is the one tenant that further ones count as.
	Overflow     = ":#overflow"
	maxNameBytes = 200

	// memory is how many scales a silent tenant is remembered for.
	memory = 10
	// Until its home has spoken, an agent lets a tenant have guardRate times its share, and guardBurst scales of it at once.
	guardRate, guardBurst = 1.25, 0.25
	// termsLife outlasts a lost message or two. After that the bucket serves whoever comes first.
	termsLife = 6 * bucket.Second / 10
)

// A Gate turns away the requests of tenants that are over their share, at one agent. It is safe for concurrent use.
type Gate struct {
	mu     sync.Mutex
	key    string
	policy *bucket.Policy
	random rand.PCG
	// census counts the tenants of all the agent's gates.
	census *atomic.Int64

	classes []bucket.Class
	// byClass is in the order of classes.
	byClass []gateClass
	tenants map[uint64]*visitor
	// asking are the tenants that have something to report.
	asking []*visitor

	terms *wire.Terms
	// termsUntil ends the terms, and neededUntil the gate.
	termsUntil, neededUntil, sweptAt bucket.Micros
	scale                            bucket.Micros
}

type gateClass struct {
	seed    uint64
	tenants int
	// share is negative if the terms do not know the class.
	share, odds float64
}

// A visitor is a tenant as one agent sees it.
type visitor struct {
	wire.Asker
	listed bool
	seenAt bucket.Micros
	// tokens is what it may yet be admitted. A request passes while there is any.
	tokens float64
	// excess is the part of its holds' estimates that their commits have lately given back.
	excess float64
	// throttle is its part in terms, or nil.
	terms    *wire.Terms
	throttle *wire.Throttle
}

// NewGate returns one that passes everything until it hears terms.
func NewGate(now bucket.Micros, key string, policy *bucket.Policy, seed uint64, census *atomic.Int64) *Gate {
	g := &Gate{key: key, policy: policy, census: census, tenants: map[uint64]*visitor{}, scale: bucket.Second, sweptAt: now, neededUntil: now + 3*bucket.Second}
	g.random.Seed(seed, xxhash.Sum64String(key))
	return g
}

// Key returns the bucket's.
func (g *Gate) Key() string { return g.key }

// RunsLow reports whether a bucket has so little left that its tenants should be counted.
func RunsLow(limit *bucket.Limit, remaining, cost bucket.Tokens) bool {
	return float64(remaining) < lowMark*float64(limit.Burst) && float64(remaining) < lowMark*reserveOf(limit, scaleOf(limit, float64(cost)))
}

// Judge counts a request, as admitted if it passes. Otherwise it returns when to try again.
func (g *Gate) Judge(now bucket.Micros, t *bucket.Tenancy, policy *bucket.Policy, cost bucket.Tokens) (passed bool, wait bucket.Micros) {
	g.mu.Lock()
	defer g.mu.Unlock()
	v, known := g.visitor(t)
	g.policy = policy
	class := &g.byClass[t.Class]
	share := class.share
	passed = now >= g.termsUntil || share < 0 || g.passes(now, v, known, class, float64(cost))
	v.seenAt = now
	v.Requests++
	v.Asked = add(v.Asked, cost-bucket.Tokens(v.excess*float64(cost)))
	if passed {
		v.Admitted = add(v.Admitted, cost)
		return true, 0
	}
	return false, max(bucket.Millisecond, bucket.Micros(min(float64(cost)/share*float64(bucket.Second), float64(memory*g.scale))))
}

func add(sum, more bucket.Tokens) bucket.Tokens { return min(max(sum+more, -wire.MaxID), wire.MaxID) }

func (g *Gate) passes(now bucket.Micros, v *visitor, known bool, class *gateClass, cost float64) bool {
	scale, share := seconds(g.scale), class.share
	if v.terms != g.terms {
		fresh := v.terms == nil
		v.terms, v.throttle = g.terms, nil
		if i, found := slices.BinarySearchFunc(g.terms.Throttles, v.ID, func(t wire.Throttle, id uint64) int { return cmp.Compare(t.ID, id) }); found {
			v.throttle, v.tokens = &g.terms.Throttles[i], g.terms.Throttles[i].Budget
		} else if fresh {
			v.tokens = guardBurst * scale * share
		}
	}
	chance := 1.0
	switch {
	case v.throttle != nil:
		chance = v.throttle.Pass
	case known:
		v.tokens = min(v.tokens+guardRate*share*seconds(max(0, now-v.seenAt)), guardBurst*scale*share)
	default: // or a new name would be worth a request
		chance = min(memory*scale*share/cost, 1)
	}
	if cost > scale*share {
		chance *= class.odds
	}
	if v.tokens <= 0 {
		v.Clipped = true
		return false
	}
	if chance < 1 && float64(g.random.Uint64()>>11)/(1<<53) >= chance {
		return false
	}
	v.tokens -= cost
	return true
}

// Correct changes what a tenant has asked and was admitted: for a request that passed and was then denied, a forced charge or a refund.
func (g *Gate) Correct(t *bucket.Tenancy, requests int64, asked, admitted bucket.Tokens) {
	g.mu.Lock()
	defer g.mu.Unlock()
	v, _ := g.visitor(t)
	v.Requests, v.Asked, v.Admitted = v.Requests+requests, add(v.Asked, asked), add(v.Admitted, admitted)
	v.tokens -= float64(admitted)
}

// Commit corrects a hold's estimate to its cost. Estimates that run high are discounted from then on, in requests that are refused too.
func (g *Gate) Commit(t *bucket.Tenancy, held, cost bucket.Tokens) {
	const weight, most = 0.1, 0.999
	g.Correct(t, 0, max(cost-held, 0), cost-held)
	if held > 0 {
		g.mu.Lock()
		defer g.mu.Unlock()
		v, _ := g.visitor(t)
		v.excess += weight * (min(max(1-float64(cost)/float64(held), 0), most) - v.excess)
	}
}

// visitor finds or makes a tenant, and lists it for the next report.
func (g *Gate) visitor(t *bucket.Tenancy) (v *visitor, known bool) {
	if len(g.classes) != len(t.Classes) || &g.classes[0] != &t.Classes[0] {
		g.adopt(t.Classes)
	}
	class, name := &g.byClass[t.Class], t.Tenant
	id := xxhash.Sum64(name) ^ class.seed
	v = g.tenants[id]
	if v == nil && (class.tenants >= MaxClassTenants || g.census.Load() >= MaxTenants) {
		name, id = []byte(Overflow), xxhash.Sum64String(Overflow)^class.seed
		v = g.tenants[id]
	}
	known = v != nil
	if !known {
		v = &visitor{Asker: wire.Asker{ID: id, Class: t.Class, Name: string(name[:min(len(name), maxNameBytes)])}}
		g.tenants[id] = v
		class.tenants++
		g.census.Add(1)
	}
	if !v.listed {
		v.listed, g.asking = true, append(g.asking, v)
	}
	return v, known
}

// adopt starts afresh if the rule's classes have changed.
func (g *Gate) adopt(classes []bucket.Class) {
	same := slices.Equal(g.classes, classes)
	g.classes = classes
	if same {
		return
	}
	g.forget()
	g.byClass = make([]gateClass, len(classes))
	for i, class := range classes {
		g.byClass[i].seed = xxhash.Sum64String(class.Name)
	}
	g.findShares()
}

func (g *Gate) forget() {
	g.census.Add(-int64(len(g.tenants)))
	g.tenants, g.asking = map[uint64]*visitor{}, nil
}

func (g *Gate) findShares() {
	for i, class := range g.classes {
		g.byClass[i].share = -1
		if g.terms == nil {
			continue
		}
		if at := slices.IndexFunc(g.terms.Shares, func(s wire.ClassTerms) bool { return s.Class == class }); at >= 0 {
			g.byClass[i].share, g.byClass[i].odds = g.terms.Shares[at].Rate, g.terms.Shares[at].Odds
		}
	}
}

// Hear puts a home's terms in force. With no shares, they pass everything.
func (g *Gate) Hear(now bucket.Micros, terms *wire.Terms) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.terms, g.scale, g.termsUntil = terms, terms.Scale, 0
	if len(terms.Shares) > 0 {
		g.termsUntil, g.neededUntil = now+max(termsLife, g.scale/2), now+3*g.scale
	}
	g.findShares()
}

// Report returns what was asked since the last time, or nil if nothing was. A gate that is no longer needed forgets its tenants.
func (g *Gate) Report(now bucket.Micros) (asking *wire.Asking, needed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if now >= g.neededUntil {
		g.forget()
		g.census = new(atomic.Int64) // a request may still have it in hand
		return nil, false
	}
	if len(g.asking) > 0 {
		asking = &wire.Asking{Key: g.key, Policy: g.policy, Classes: g.classes, Tenants: make([]wire.Asker, len(g.asking))}
	}
	for i, v := range g.asking {
		asking.Tenants[i] = v.Asker
		v.Requests, v.Asked, v.Admitted, v.Clipped, v.listed = 0, 0, 0, false, false
	}
	clear(g.asking)
	g.asking = g.asking[:0]
	if now-g.sweptAt >= g.scale {
		g.sweptAt = now
		for id, v := range g.tenants {
			if now-v.seenAt > memory*g.scale {
				delete(g.tenants, id)
				g.byClass[v.Class].tenants--
				g.census.Add(-1)
			}
		}
	}
	return asking, true
}

func seconds(span bucket.Micros) float64 { return float64(span) / float64(bucket.Second) }
