// Package fair shares a bucket among its tenants, by priority and weighted max-min, over all agents and regions.
//
// Every agent has a [Gate] in front of a bucket that runs low. Each flush it tells the bucket's home what
// tenants have asked, and the home's [Pool] answers with terms. Homes swap their demands through the ledger,
// so each works out the same shares:
//
//	passed, wait := gate.Judge(now, tenancy, cost) // before the bucket is asked
//	pool.HearAsking(now, agent, gate.Report(now))  // at each flush
//	terms, demand := pool.Step(now, view)
//	gate.Hear(now, terms)
//	pool.HearDemands(now, others)
//
// The bucket still enforces the limit, so nothing here bears on safety. It only keeps the bucket from running dry.
package fair

import (
	"math"
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// A want is so many tenants of one class that each ask for a rate.
type want struct{ rate, tenants float64 }

// A group is a class and what its tenants want.
type group struct {
	bucket.Class
	wants []want
	// level is the answer: what a tenant may have for each unit of weight. floored means that the class's floor has set it.
	level   float64
	floored bool
}

func (g *group) share() wire.ClassShare {
	return wire.ClassShare{Class: g.Class, Rate: g.level * float64(g.Weight)}
}

// takes returns what the class takes at a level.
func (g *group) takes(level float64) (sum float64) {
	share := float64(g.Weight) * level
	for _, w := range g.wants {
		sum += min(w.rate, share) * w.tenants
	}
	return sum
}

// allocate sets each class's level. Floors are parts of limit, and capacity is what there is to share now.
func allocate(groups []group, limit, capacity float64) {
	var priorities []int
	floors := make([]float64, len(groups))
	for i := range groups {
		g := &groups[i]
		g.level = 0
		if g.Floor > 0 {
			g.level, _ = fill([]*group{g}, limit*float64(g.Floor)/float64(bucket.Whole))
			floors[i] = g.takes(g.level)
		}
		capacity, priorities = capacity-floors[i], append(priorities, g.Priority)
	}
	slices.Sort(priorities)
	for _, priority := range slices.Backward(slices.Compact(priorities)) {
		var alike []*group
		for i := range groups {
			if groups[i].Priority == priority {
				alike, capacity = append(alike, &groups[i]), capacity+floors[i]
			}
		}
		var level float64
		level, capacity = fill(alike, max(0, capacity))
		for _, g := range alike {
			g.floored, g.level = g.level > level, max(g.level, level)
		}
	}
}

// fill returns the level at which classes take all of capacity, each at no less than its own. If they cannot,
// it returns what is left over, and the level at which any tenant could have that too.
func fill(groups []*group, capacity float64) (level, left float64) {
	takes := func(level float64) (sum float64) {
		for _, g := range groups {
			sum += g.takes(max(level, g.level))
		}
		return sum
	}
	high, lightest := 0.0, math.Inf(1)
	for _, g := range groups {
		lightest = min(lightest, float64(g.Weight))
		for _, w := range g.wants {
			high = max(high, w.rate/float64(g.Weight))
		}
	}
	left = capacity - takes(high)
	if left >= 0 {
		return high + left/lightest, left
	}
	// Bisecting the exponent finds a level to a part in a thousand, over twelve powers of ten.
	low := high * 1e-12
	if takes(low) >= capacity {
		return 0, 0
	}
	for range 15 {
		if middle := math.Sqrt(low * high); takes(middle) > capacity {
			high = middle
		} else {
			low = middle
		}
	}
	return low, 0
}
