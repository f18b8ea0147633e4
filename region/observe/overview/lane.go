package overview

import (
	"sync"

	"github.com/quotasync/quotasync/bucket"
)

// A fate is what became of a request, as one rule sees it.
type fate struct {
	allowed bool
	// reason is set if the rule denied it, and shadow if it would have.
	reason bucket.Reason
	shadow bool
}

func fateOf(r *bucket.Request, claim *bucket.Claim) fate {
	if reason := claim.Outcome.Reason; reason != bucket.ReasonNone && (r.Allowed || claim.Role == bucket.Shadow) {
		return fate{allowed: r.Allowed, shadow: true}
	}
	return fate{allowed: r.Allowed, reason: claim.Outcome.Reason}
}

// verdict is the fate of a request as a whole.
func verdict(allowed bool) fate {
	if allowed {
		return fate{allowed: true}
	}
	return fate{reason: bucket.ReasonLimit}
}

func (c *Counts) count(f fate, n int64) {
	c.Offered += n
	if f.allowed {
		c.Allowed += n
	}
	if f.shadow {
		c.Shadow += n
	} else if f.reason != bucket.ReasonNone {
		c.Denied += n
	}
}

// A lane holds counts. A writer takes the first lane that is free, so the later ones are seldom used.
type lane struct {
	mu        sync.Mutex
	allowance allowance
	// total and rules are this second's. index has each rule's place.
	total Counts
	rules []ruleCounts
	index map[string]int
	// The denied have a sketch of their own, so that no flood of other requests hides them.
	denied, others *sketch
}

type ruleCounts struct {
	rule string
	Counts
}

func (l *lane) countsOf(rule string) *Counts {
	at, known := l.index[rule]
	if !known { // both keep their memory from second to second
		at, l.index[rule] = len(l.rules), len(l.rules)
		l.rules = append(l.rules, ruleCounts{rule: rule})
	}
	return &l.rules[at].Counts
}

func (l *lane) countClaim(claim *bucket.Claim, f fate, n, scale int64) {
	l.countsOf(claim.Policy.Rule).count(f, n*scale)
	keys := l.others
	if f.reason != bucket.ReasonNone {
		keys = l.denied
	}
	keys.add(claim.Key, n, scale, f.reason)
}
