package region

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/engine"
	"github.com/quotasync/quotasync/sync/uplink"
)

const (
	// faultMemory is how long the status lists a fault after its last sign.
	faultMemory = 10 * time.Second
	// lateLosses is how long after an outage its flushes may still be counted as lost.
	lateLosses = 3 * time.Second
	// fewestLosses, with no pause of faultMemory, are more than a worker's restart explains.
	fewestLosses = 5
	// rulesNamed bounds the names in one reason.
	rulesNamed = 3
)

// faultReasons are those of denials that a client's own traffic does not explain.
var faultReasons = [...]struct {
	reason bucket.Reason
	cause  string
}{
	{bucket.ReasonOutage, "the ledger, or the part of it that has their buckets, did not answer in time"},
	{bucket.ReasonCapacity, "the rule has no more room in this agent's table (see --max-keys), in its queue, or in Redis"},
}

// A faultWatch tells from running totals which faults are recent, so that decisions need not read a clock.
type faultWatch struct {
	// mu also guards each rule's rises.
	mu                        sync.Mutex
	reports, refusals, losses rise
	outageAt                  time.Time
}

// A rise follows a running total.
type rise struct {
	total uint64
	// at is when it last grew, and by how much it has since it last stood still for faultMemory.
	at time.Time
	by uint64
}

// recent takes the total at now, and returns how much it has grown lately.
func (r *rise) recent(now time.Time, total uint64) uint64 {
	if now.Sub(r.at) >= faultMemory {
		r.by = 0
	}
	if total > r.total {
		r.total, r.at, r.by = total, now, r.by+total-r.total
	}
	return r.by
}

func (a *Agent) recentFaults() []string {
	return a.metrics.faults.look(time.Now(), a.stats(), *a.metrics.byRule.Load())
}

// look returns the recent faults in words. They have no figures, so that the status page can group agents by them.
func (w *faultWatch) look(now time.Time, stats engine.Stats, byRule map[string]*ruleCounts) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	faults := denialFaults(now, byRule)
	if ledgerState(stats) == uplink.Unreachable {
		w.outageAt = now
	}
	if now.Sub(w.outageAt) < lateLosses { // the outage has a reason of its own
		w.losses = rise{total: uint64(stats.FlushErrors)}
	}
	if w.reports.recent(now, uint64(stats.FailedReports)) > 0 {
		faults = append(faults, "part of the ledger fails: it cannot settle some buckets; see the ledger workers' status and log")
	}
	if w.refusals.recent(now, uint64(stats.RefusedReports)) > 0 {
		faults = append(faults, "Redis has no room for a rule's new buckets, so each region limits them by itself; the ledger workers' status names the rule")
	}
	if w.losses.recent(now, uint64(stats.FlushErrors)) >= fewestLosses {
		faults = append(faults, "part of the ledger fails: some flushes get no answer; check the ledger workers, Redis and the link to NATS")
	}
	return faults
}

func denialFaults(now time.Time, byRule map[string]*ruleCounts) (faults []string) {
	for i, fault := range faultReasons {
		var denying []string
		for rule, counts := range byRule {
			denied := counts.rises[i].recent(now, counts.denials[fault.reason].Load())
			if denied > 0 {
				denying = append(denying, rule)
			}
		}
		if len(denying) > 0 {
			faults = append(faults, fmt.Sprintf("requests were denied for %s%s: %s", fault.reason, underRules(denying), fault.cause))
		}
	}
	return faults
}

func underRules(names []string) string {
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	slices.Sort(names)
	switch {
	case len(names) == 0:
		return ""
	case len(names) > rulesNamed:
		return " under " + strings.Join(names[:rulesNamed], ", ") + " and other rules"
	}
	return " under " + strings.Join(names, ", ")
}
