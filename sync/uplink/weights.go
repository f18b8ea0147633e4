package uplink

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// equalWeight is each region's weight when the rules list none.
const equalWeight = bucket.Whole / 10

// SetWeights gives the regions' weights from the rules. With none, regions weigh the same.
func (m *Monitor) SetWeights(weights map[string]int) {
	m.weights = weights
	m.reweigh()
}

// SetVisibleRegions gives the regions that gossip now shows.
func (m *Monitor) SetVisibleRegions(names []string) {
	m.visible, m.gossiped = names, slices.Clone(m.gossiped)
	for _, name := range names {
		if !slices.Contains(m.gossiped, name) && len(m.gossiped) < wire.MaxRegions {
			m.gossiped = append(m.gossiped, name)
		}
	}
	m.reweigh()
}

// setRegions takes the ledger's list, which seldom changes but for the times.
func (m *Monitor) setRegions(regions []wire.Region) {
	same := slices.Equal(m.gossiped, m.visible) &&
		slices.EqualFunc(m.regions, regions, func(a, b wire.Region) bool { return a.Name == b.Name && a.Drained == b.Drained })
	m.regions, m.gossiped = regions, m.visible
	if !same {
		m.reweigh()
	}
}

func (m *Monitor) reweigh() { m.weight, m.link.Weight = m.weightOf(m.region), m.outageWeight() }

// Weight is the region's weight as the ledger compares it with others.
func (m *Monitor) Weight() bucket.Share { return m.weight }

// weightOf gives a region that is not listed the smallest weight of those that are.
func (m *Monitor) weightOf(region string) bucket.Share {
	total, smallest := 0, 0
	for _, weight := range m.weights {
		total += weight
		if weight > 0 && (smallest == 0 || weight < smallest) {
			smallest = weight
		}
	}
	if total == 0 {
		return equalWeight
	}
	weight, listed := m.weights[region]
	if !listed {
		weight = smallest
	}
	return max(1, bucket.MulDiv(bucket.Whole, int64(weight), int64(total)))
}

// outageWeight is the region's part of all the regions that are known and not drained.
func (m *Monitor) outageWeight() bucket.Share {
	names := append(make([]string, 0, 8), m.region)
	add := func(name string) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for name := range m.weights {
		add(name)
	}
	for _, region := range m.regions {
		add(region.Name)
	}
	for _, name := range m.gossiped {
		add(name)
	}
	var total bucket.Share
	for _, name := range names {
		total += m.undrainedWeight(name)
	}
	return max(1, m.undrainedWeight(m.region)*bucket.Whole/total)
}

func (m *Monitor) undrainedWeight(name string) bucket.Share {
	if slices.ContainsFunc(m.regions, func(r wire.Region) bool { return r.Drained && r.Name == name }) {
		return 1
	}
	return m.weightOf(name)
}
