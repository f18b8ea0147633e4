package follow

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/catalog"
)

const (
	// maxIgnored overrides are named in the status.
	maxIgnored = 10
	// clockTolerance keeps the delay of a reply from passing for a difference between clocks.
	clockTolerance = time.Second
	// leastRest bounds the work when many limits end one after another. longestRest
	// keeps a timer that is set for weeks from drifting away from the wall clock.
	leastRest, longestRest = 10 * time.Millisecond, 10 * time.Minute
)

// Status describes what an agent has from the ledger.
type Status struct {
	// Pushed is the version of the pushed set in force, or 0 if none is.
	Pushed      int64 `json:"pushed_version"`
	Assignments int   `json:"plan_assignments"`
	Overrides   int   `json:"overrides"`
	// Profiles counts the clients that have more than a plan.
	Profiles int `json:"profiles"`
	// Refusal is why the latest pushed set is not in force.
	Refusal string `json:"refusal,omitempty"`
	// Ignored says why some overrides do not fit the rules.
	Ignored []string `json:"ignored_overrides,omitempty"`
}

// held joins the rules to the plans, overrides and profiles, whenever any of them changes, an override ends or a scheduled change begins.
//
// Invariant: once there are rules, they are only ever replaced by another good set.
type held struct {
	log      *slog.Logger
	now      func() time.Time
	ownRules bool
	onChange func(*rules.Set)

	mu sync.Mutex
	// good is the latest snapshot whose rules were not refused, and so the one to start from.
	snapshot, good *catalog.Snapshot
	rules          *rules.Set
	state          Status
	// joined is the set that was last published, as of joinedFrom.
	joined     *rules.Set
	joinedFrom overridesInForce
	// skew is the ledger's clock less this host's. Overrides end by the ledger's.
	skew    atomic.Int64
	nextEnd *time.Timer
	closed  bool
}

// overridesInForce says what a set's overrides were compiled from, and until when they hold.
type overridesInForce struct {
	rules    *rules.Set
	all      []rules.Override
	firstEnd time.Time
}

func (h *held) current() *catalog.Snapshot {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.snapshot
}

func (h *held) lastGood() *catalog.Snapshot {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.good
}

func (h *held) status() Status {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.state
}

func (h *held) describe() (self catalog.Entry, own *rules.Set) {
	h.mu.Lock()
	defer h.mu.Unlock()
	self.Agent.Mark, self.Agent.Refusal, self.Seal, self.Left = h.snapshot.Head.Mark, h.state.Refusal, h.snapshot.Head.Seal, h.closed
	if h.ownRules && h.rules != nil {
		self.Agent.OwnRules, own = h.rules.Version(), h.rules
	}
	return self, own
}

func (h *held) setOwnRules(set *rules.Set) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rules = set
	h.publish()
}

func (h *held) ledgerNow() time.Time { return h.now().Add(time.Duration(h.skew.Load())) }

func (h *held) clockIsOff(ledgerNow time.Time) bool {
	return ledgerNow.Sub(h.ledgerNow()).Abs() > clockTolerance
}

// trimClock follows small differences from the clock that picks windows. A downgrade that began before its period had ended would
// deny the client, spend its credit and raise its thresholds. A large difference is left to setClock, which publishes.
func (h *held) trimClock(ledgerNow time.Time) {
	if !h.clockIsOff(ledgerNow) {
		h.skew.Store(int64(ledgerNow.Sub(h.now())))
	}
}

func (h *held) setClock(ledgerNow time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.clockIsOff(ledgerNow) {
		return
	}
	h.skew.Store(int64(ledgerNow.Sub(h.now())))
	h.joinedFrom.rules = nil
	if len(h.snapshot.Overrides) > 0 || h.state.Profiles > 0 {
		h.publish()
	}
}

func (h *held) adopt(next *catalog.Snapshot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if pushed := next.Head.Current(); !h.ownRules && pushed.Version > 0 && pushed != h.snapshot.Head.Current() {
		if set, err := next.Rules(); err != nil {
			h.state.Refusal = fmt.Sprintf("%.300s", err)
			h.log.Error("pushed rules refused; the last good set stays in force", "pushed_version", pushed.Version, "error", err)
		} else {
			h.rules, h.state.Pushed, h.state.Refusal = set, pushed.Version, ""
			h.log.Info("rules loaded", "version", set.Version(), "pushed_version", pushed.Version)
			for _, warning := range set.Warnings() {
				h.log.Warn("the rules may not do what was meant", "warning", warning)
			}
		}
	}
	h.snapshot, h.state.Assignments, h.state.Profiles = next, next.Head.Assignments(), next.Head.Profiles()
	if h.state.Refusal == "" {
		h.good = next
	}
	h.publish()
}

func (h *held) publish() {
	if h.nextEnd != nil {
		h.nextEnd.Stop()
	}
	if h.rules == nil || h.closed {
		return
	}
	now := h.ledgerNow()
	h.joinOverrides(now)
	h.joined = h.joined.WithClients(h.snapshot.Pages, h.snapshot.Profiles, now)
	h.onChange(h.joined)
	if due := earlier(h.joinedFrom.firstEnd, h.joined.NextDue()); !due.IsZero() {
		h.nextEnd = time.AfterFunc(min(max(due.Sub(now), leastRest), longestRest), func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.publish()
		})
	}
}

// earlier takes zero for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// joinOverrides compiles them only if they or the rules have changed, as a write to a profile must not cost what 10,000 of them do.
func (h *held) joinOverrides(now time.Time) {
	was, all := h.joinedFrom, h.snapshot.Overrides
	same := len(was.all) == len(all) && (len(all) == 0 || &was.all[0] == &all[0])
	if was.rules == h.rules && same && (was.firstEnd.IsZero() || now.Before(was.firstEnd)) {
		return
	}
	if was.rules != h.rules {
		h.joined = h.rules
	}
	h.joinedFrom = overridesInForce{rules: h.rules, all: all}
	var inForce []rules.Override
	for _, o := range all {
		if !o.Ended(now) {
			inForce, h.joinedFrom.firstEnd = append(inForce, o), earlier(h.joinedFrom.firstEnd, o.Until)
		}
	}
	var ignored []error
	h.joined, ignored = h.joined.With(h.snapshot.Pages, inForce)
	h.state.Overrides = len(inForce) - len(ignored)
	h.noteIgnored(ignored[:min(len(ignored), maxIgnored)])
}

func (h *held) noteIgnored(ignored []error) {
	var causes []string
	for _, err := range ignored {
		causes = append(causes, err.Error())
	}
	if len(causes) > 0 && !slices.Equal(causes, h.state.Ignored) {
		h.log.Warn("ignoring overrides that do not fit the rules", "error", errors.Join(ignored...))
	}
	h.state.Ignored = causes
}

func (h *held) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	h.publish() // which now only stops the timer
}
