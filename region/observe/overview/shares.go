package overview

import (
	"maps"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/wire"
)

// MaxFairBuckets are in a report, and in a view.
const MaxFairBuckets = 8

// A FairBucket is one with `fair` that is running low.
type FairBucket struct {
	Key    string  `json:"key"`
	Rule   string  `json:"rule"`
	Values []Value `json:"values"`
	wire.Shares
}

// fairBuckets sums what the homes have reported, and returns first the buckets whose shares are enforced.
func (f *fleet) fairBuckets(now time.Time, listed map[string]*rules.Rule) []FairBucket {
	parts := map[string][]wire.Shares{}
	for _, agent := range f.agents {
		if now.Sub(agent.heardAt) <= f.patience() {
			for key, part := range agent.shares {
				parts[key] = append(parts[key], part)
			}
		}
	}
	enforced, others := []FairBucket{}, []FairBucket{}
	for _, key := range slices.Sorted(maps.Keys(parts)) {
		b := FairBucket{Key: key}
		b.Rule, b.Values = readKey(key, listed)
		var by []string
		if rule := listed[b.Rule]; rule != nil {
			by = rule.TenantBy()
		}
		b.Shares = wire.SumShares(parts[key], func(tenant string) string { return rules.NameTenant(by, tenant) })
		if b.Enforced {
			enforced = append(enforced, b)
		} else {
			others = append(others, b)
		}
	}
	return append(enforced, others...)[:min(len(parts), MaxFairBuckets)]
}
