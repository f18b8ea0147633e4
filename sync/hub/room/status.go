package room

import (
	"cmp"
	"net/url"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quotasync/quotasync/bucket"
)

const (
	// outOfRoomFor is how long after a refusal a rule is shown as out of room.
	outOfRoomFor = 30 * time.Second
	// maxListed rules are in a Status.
	maxListed = 10
)

// Status is the room in Redis, as a worker's /v1/status shows it.
type Status struct {
	// UsedBytes and BudgetBytes are those of the primary that has least free. A budget of 0 is none.
	UsedBytes   int64 `json:"used_bytes"`
	BudgetBytes int64 `json:"budget_bytes"`
	// Rules are those that are out of room, and then the largest.
	Rules []Holding `json:"rules"`
	// ShedError is why records cannot be shed, while room is needed.
	ShedError string `json:"shed_error,omitempty"`
}

// A Holding is what one rule has of one kind.
type Holding struct {
	Rule string `json:"rule"`
	Kind Kind   `json:"kind"`
	// Bytes is an estimate, in steps of SampleBytes.
	Bytes     int64 `json:"bytes"`
	Refusals  int64 `json:"refusals"`
	OutOfRoom bool  `json:"out_of_room"`
}

// Consequence says what happens while a rule has no room for the kind.
func (k Kind) Consequence() string {
	if k == Bans {
		return "each agent counts denials and bans by itself"
	}
	return "new strict buckets are denied, and each region limits new fast ones by itself"
}

// Holdings returns every rule's, in the order of a Status.
func (p *Policy) Holdings() []Holding {
	p.mu.Lock()
	all := make([]Holding, 0, len(p.holdings))
	for _, h := range p.holdings {
		all = append(all, Holding{h.Rule, h.Kind, h.held, h.refusals, p.now.Sub(h.refusedAt) < outOfRoomFor})
	}
	p.mu.Unlock()
	for i := range all {
		all[i].Rule = ruleName(all[i].Rule)
	}
	rank := func(h Holding) int { return slices.Index([]bool{true, false}, h.OutOfRoom) }
	slices.SortFunc(all, func(a, b Holding) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Kind, b.Kind))
	})
	return all
}

// OutOfRoom reports whether a key's rule has been refused buckets of late, or would be refused this one.
func (p *Policy) OutOfRoom(key string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := p.holdings[Holder{Buckets, bucket.RuleOfKey(key)}]
	return h != nil && (p.now.Sub(h.refusedAt) < outOfRoomFor || p.reading.Budget > 0 && recordSize(key)/p.spread(Buckets) > p.roomOf(h))
}

// ruleName undoes a key's spelling.
func ruleName(spelt string) string {
	name, _ := url.PathUnescape(spelt) // a spelling that no agent would send stays as it is
	return cmp.Or(name, spelt)
}

func (p *Policy) lastReading() Reading {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reading
}

// Status describes the room as of the last reading.
func (k *Keeper) Status() Status {
	r, rules := k.config.Policy.lastReading(), k.config.Policy.Holdings()
	return Status{UsedBytes: r.Used, BudgetBytes: r.Budget, Rules: rules[:min(len(rules), maxListed)], ShedError: *k.shedder.problem.Load()}
}

var (
	usedMetric = prometheus.NewDesc("quotasync_ledger_redis_used_bytes",
		"Memory in use on the Redis primary that has least free.", nil, nil)
	budgetMetric = prometheus.NewDesc("quotasync_ledger_redis_budget_bytes",
		"The lower of that primary's maxmemory and --redis-max-memory, or 0 with neither.", nil, nil)
	heldMetric = prometheus.NewDesc("quotasync_ledger_rule_bytes",
		"An estimate of what a rule's buckets or bans take in Redis, if it has a budget.", []string{"rule", "kind"}, nil)
	refusalsMetric = prometheus.NewDesc("quotasync_ledger_rule_refusals_total",
		"New buckets or bans that a rule had no room for in Redis. Each attempt counts.", []string{"rule", "kind"}, nil)
	shedMetric = prometheus.NewDesc("quotasync_ledger_shed_buckets_total",
		"Buckets deleted to make room in Redis: those of a removed rule, or of a fast one when Redis was full.", []string{"cause"}, nil)
)

// Describe implements prometheus.Collector.
func (k *Keeper) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{usedMetric, budgetMetric, heldMetric, refusalsMetric, shedMetric} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (k *Keeper) Collect(metrics chan<- prometheus.Metric) {
	send := func(desc *prometheus.Desc, kind prometheus.ValueType, value int64, labels ...string) {
		if metric, err := prometheus.NewConstMetric(desc, kind, float64(value), labels...); err == nil { // a forged key may not be UTF-8
			metrics <- metric
		}
	}
	r := k.config.Policy.lastReading()
	send(usedMetric, prometheus.GaugeValue, r.Used)
	send(budgetMetric, prometheus.GaugeValue, r.Budget)
	send(shedMetric, prometheus.CounterValue, k.shedder.removed.Load(), "removed")
	send(shedMetric, prometheus.CounterValue, k.shedder.evicted.Load(), "full")
	seen := map[Holder]bool{} // a series that came twice would fail the whole scrape
	for _, h := range k.config.Policy.Holdings() {
		if holder := (Holder{h.Kind, h.Rule}); !seen[holder] {
			seen[holder] = true
			send(heldMetric, prometheus.GaugeValue, h.Bytes, h.Rule, string(h.Kind))
			send(refusalsMetric, prometheus.CounterValue, h.Refusals, h.Rule, string(h.Kind))
		}
	}
}
