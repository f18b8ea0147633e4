package region

import (
	"cmp"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/region/door"
)

// latencyBounds run from a decision in memory, through one on the LAN, to a strict rule's wait for the ledger.
var latencyBounds = [...]time.Duration{
	time.Microsecond, 2500 * time.Nanosecond, 5 * time.Microsecond, 10 * time.Microsecond, 25 * time.Microsecond,
	50 * time.Microsecond, 100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second,
}

// doorMetrics count what the doors do. A batch costs them one map lookup and a few atomic
// additions: labels and floating point are left to the scrape.
type doorMetrics struct {
	// byRule is replaced under mu, and never changed. The empty name is always there.
	byRule atomic.Pointer[map[string]*ruleCounts]
	mu     sync.Mutex
	doors  [door.NameCount]doorCounts
	// faults reads these counts, and the engine's.
	faults faultWatch
}

type ruleCounts struct {
	results  [door.ResultCount]atomic.Uint64
	denials  [bucket.ReasonShare + 1]atomic.Uint64
	unpriced atomic.Uint64
	// rises follow the denials for each of faultReasons, and are the faultWatch's.
	rises [len(faultReasons)]rise
}

type doorCounts struct {
	// latencies has one more place than there are bounds, for what exceeds them all.
	latencies   [len(latencyBounds) + 1]atomic.Uint64
	nanoseconds atomic.Uint64
	rejected    atomic.Uint64
}

func newDoorMetrics() *doorMetrics {
	m := new(doorMetrics)
	m.byRule.Store(&map[string]*ruleCounts{"": new(ruleCounts)})
	return m
}

// setRules keeps the counts of the rules that stay, and drops the others' series.
func (m *doorMetrics) setRules(set *rules.Set) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := *m.byRule.Load()
	next := map[string]*ruleCounts{"": old[""]}
	for _, rule := range set.Rules() {
		next[rule.Name] = cmp.Or(old[rule.Name], new(ruleCounts))
	}
	m.byRule.Store(&next)
}

// unlisted returns the counts for a rule that the set does not list. That is an Envoy domain's
// rule for limits sent with the call, or a rule that was removed while its request waited.
func (m *doorMetrics) unlisted(rule string) *ruleCounts {
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := *m.byRule.Load()
	if !strings.HasSuffix(rule, ".override") {
		return counts[""]
	}
	if counts[rule] == nil {
		counts = maps.Clone(counts)
		counts[rule] = new(ruleCounts)
		m.byRule.Store(&counts)
	}
	return counts[rule]
}

func (m *doorMetrics) countsOf(rule string) *ruleCounts {
	if counts := (*m.byRule.Load())[rule]; counts != nil {
		return counts
	}
	return m.unlisted(rule)
}

func (m *doorMetrics) Unpriced(rule string) { m.countsOf(rule).unpriced.Add(1) }

// unpriced returns the counts that are above zero, by rule.
func (m *doorMetrics) unpriced() map[string]uint64 {
	found := map[string]uint64{}
	for rule, counts := range *m.byRule.Load() {
		if n := counts.unpriced.Load(); n > 0 && rule != "" {
			found[rule] = n
		}
	}
	return found
}

func (m *doorMetrics) Decided(rule string, result door.Result, reason bucket.Reason, requests int) {
	counts := m.countsOf(rule)
	counts.results[result].Add(uint64(requests))
	if result == door.Denied && int(reason) < len(counts.denials) {
		counts.denials[reason].Add(uint64(requests))
	}
}

func (m *doorMetrics) Answered(name door.Name, latency time.Duration, decisions int) {
	i := 0
	for i < len(latencyBounds) && latency > latencyBounds[i] {
		i++
	}
	m.doors[name].latencies[i].Add(uint64(decisions))
	m.doors[name].nanoseconds.Add(uint64(latency) * uint64(decisions))
}

func (m *doorMetrics) Rejected(name door.Name) { m.doors[name].rejected.Add(1) }

func (m *doorMetrics) collect(out scrape) {
	decisions := describe("decisions_total", "Decisions, by the rule that had a say and its result.", "rule", "result")
	denials := describe("denials_total", "Denials, by rule and reason.", "rule", "reason")
	unpriced := describe("unpriced_requests_total", "Requests that lacked the attribute from which the rule takes its cost.", "rule")
	rejected := describe("rejected_requests_total", "Requests that were malformed, or came before the rules.", "door")
	count := func(desc *prometheus.Desc, n uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), labels...)
	}
	// The rarer series appear with their first count, since a set may have 10,000 rules.
	for rule, counts := range *m.byRule.Load() {
		for result := range door.ResultCount {
			if n := counts.results[result].Load(); n > 0 || result != door.ShadowDenied {
				count(decisions, n, rule, result.String())
			}
		}
		if n := counts.unpriced.Load(); n > 0 || rule == "" {
			count(unpriced, n, rule)
		}
		for reason := range bucket.Reason(len(counts.denials)) {
			if n := counts.denials[reason].Load(); n > 0 || reason == bucket.ReasonLimit && rule != "" {
				count(denials, n, rule, reason.String())
			}
		}
	}
	for name := range door.NameCount {
		count(rejected, m.doors[name].rejected.Load(), name.String())
		out <- m.doors[name].histogram(name)
	}
}

func (d *doorCounts) histogram(name door.Name) prometheus.Metric {
	var total uint64
	within := make(map[float64]uint64, len(latencyBounds))
	for i, bound := range latencyBounds {
		total += d.latencies[i].Load()
		within[bound.Seconds()] = total
	}
	total += d.latencies[len(latencyBounds)].Load()
	latency := describe("decision_duration_seconds", "Time from reading a request to its decision.", "door")
	return prometheus.MustNewConstHistogram(latency, total, float64(d.nanoseconds.Load())/1e9, within, name.String())
}
