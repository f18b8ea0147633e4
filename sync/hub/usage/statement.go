package usage

import (
	"cmp"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket"
)

// lateAfter is how far a run may be behind, in a period that goes on, before it is called outstanding.
const lateAfter = countingLag + ackTimeout + 5*time.Second

// A Request selects usage.
type Request struct {
	Rule   string
	Period Period
	// Client, if set, takes the place of Period.
	Client *ClientPeriod
	// Attributes, if any, select the buckets that have all of them.
	Attributes map[string]string
	// Daily gives each day rows of its own, and Detail each plan and each of a client's periods.
	Daily, Detail bool
	// Lowered, if set, returns a value as rules with `lowercase` count it. It selects buckets too.
	Lowered func(attribute, value string) string
	// Zones, if set, returns those in which the rule is metered now. It is called only if the rows leave a doubt.
	Zones func() []*time.Location
}

// A Row is a bucket's usage in one region.
type Row struct {
	Day        string            `json:"day,omitempty"`
	Attributes map[string]string `json:"attributes"`
	// Overflow marks usage for which an agent's table or Redis had no room. Its buckets are unknown.
	Overflow bool   `json:"overflow,omitempty"`
	Region   string `json:"region"`
	// Usage is Admitted less Refunded.
	Admitted bucket.Tokens `json:"admitted"`
	Refunded bucket.Tokens `json:"refunded"`
	Usage    bucket.Tokens `json:"usage"`
	// Credit is the part of Usage that credit paid.
	Credit bucket.Tokens `json:"credit"`
	// Plan is the last that the bucket came under. Without Detail, Plans divides the row among all, in the order of their first use.
	Plan  string      `json:"plan,omitempty"`
	Plans []PlanUsage `json:"plans,omitempty"`
	// Period is set with Detail, if the rule was anchored.
	Period *RowPeriod `json:"period,omitempty"`
}

// PlanUsage is the part of a row that was under one plan, or under none if that is empty.
type PlanUsage struct {
	Plan     string        `json:"plan"`
	Admitted bucket.Tokens `json:"admitted"`
	Refunded bucket.Tokens `json:"refunded"`
	Usage    bucket.Tokens `json:"usage"`
	Credit   bucket.Tokens `json:"credit"`
}

// A RowPeriod is the client's period that a row was counted in.
type RowPeriod struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	// Final means that all of it lies within the statement, and every agent has reported past its end.
	Final bool `json:"final"`
}

// An Outstanding agent may have usage of the period that the ledger lacks.
type Outstanding struct {
	Name   string `json:"name"`
	Region string `json:"region"`
	Run    string `json:"run"`
	// Through is the time up to which it has reported.
	Through time.Time `json:"reported_through"`
}

// A Loss is a span whose writes Redis lost. From is zero if it lost all that came before.
type Loss struct {
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to"`
}

// A Statement is a rule's usage in a period, and how far it can be trusted.
type Statement struct {
	Rule  string    `json:"rule"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	// Over means that the period has ended. Final means that the ledger also has records, waits for no agent, and is not Recovering.
	Over        bool          `json:"over"`
	Final       bool          `json:"final"`
	Outstanding []Outstanding `json:"outstanding"`
	DataLost    bool          `json:"data_lost"`
	Losses      []Loss        `json:"losses"`
	// Recovering means that a loss was found so lately that some agents may have yet to speak up.
	Recovering bool `json:"recovering"`
	// RecordsSince is when the ledger's records begin. It is zero if it has none.
	RecordsSince time.Time `json:"records_since,omitzero"`
	// Expired means that some of the period is older than usage is kept.
	Expired bool `json:"expired"`
	// Overflow is the rule's usage that belongs to no known bucket, whichever are selected.
	Overflow bucket.Tokens `json:"overflow"`
	// Undivided is the selected usage that was counted in no period, on the days that a client's period begins or ends within.
	// Such a day goes whole to the period that it begins in.
	Undivided bucket.Tokens `json:"undivided,omitempty"`
	// Overlapping is the selected usage on the days of a client's period that was counted in others which overlap it. It is in no row.
	Overlapping bucket.Tokens `json:"overlapping,omitempty"`
	// By lists the attributes of the rule's buckets in the period, and Rules the rules that have any usage.
	By    []string      `json:"by"`
	Rules []string      `json:"-"`
	Total bucket.Tokens `json:"total"`
	// Credit is the part of Total that credit paid.
	Credit bucket.Tokens `json:"credit"`
	// RowCount counts the rows of the whole statement. Rows must stay the last field.
	RowCount int   `json:"row_count"`
	Rows     []Row `json:"rows"`
}

// Unrecorded reports whether the period ended before the ledger's records begin, and no agent has sent any of it since.
func (s *Statement) Unrecorded() bool {
	return s.RowCount == 0 && len(s.By) == 0 && !s.RecordsSince.Before(s.End)
}

func (r *reader) judge(history *marks, runs map[string]standing) {
	now := fromMillis(history.NowMS)
	r.Over, r.Expired = !now.Before(r.End), now.After(r.request.Period.First.expiry())
	if history.SinceMS != 0 {
		r.RecordsSince = fromMillis(history.SinceMS)
	}
	due := r.End
	if !r.Over {
		due = now.Add(-lateAfter)
	}
	r.reportedThrough = now
	for id, run := range runs {
		// A run that was lost whole may hold earlier runs that were too, so its start says nothing.
		lostWhole := run.Epoch != 0 && run.ThroughMS == 0
		through := fromMillis(max(run.ThroughMS, run.StartedMS))
		if run.Ended || run.Dismissed {
			continue
		}
		if through.Before(due) || lostWhole {
			r.Outstanding = append(r.Outstanding, Outstanding{run.Name, run.Region, id, through})
		}
		if lostWhole {
			r.reportedThrough = time.Time{}
		} else if through.Before(r.reportedThrough) {
			r.reportedThrough = through
		}
	}
	slices.SortFunc(r.Outstanding, func(a, b Outstanding) int {
		return cmp.Or(cmp.Compare(a.Region, b.Region), cmp.Compare(a.Name, b.Name), a.Through.Compare(b.Through))
	})

	// Every agent reports the same loss with its own times.
	slices.SortFunc(history.Losses, func(a, b [2]int64) int { return cmp.Compare(a[0], b[0]) })
	for _, span := range history.Losses {
		loss := Loss{To: fromMillis(span[1])}
		if span[0] != 0 {
			loss.From = fromMillis(span[0])
		}
		switch last := len(r.Losses) - 1; {
		case !loss.From.Before(r.End.Add(lateAfter)) || loss.To.Before(r.Start):
		case last < 0 || loss.From.After(r.Losses[last].To):
			r.Losses = append(r.Losses, loss)
		case loss.To.After(r.Losses[last].To):
			r.Losses[last].To = loss.To
		}
	}
	r.DataLost = len(r.Losses) > 0
	// The first agent to find a loss may know only of its last moments, so any loss counts.
	r.Recovering = slices.ContainsFunc(history.Losses, func(span [2]int64) bool { return now.Sub(fromMillis(span[1])) < lateAfter })
	r.Final = r.Over && len(r.Outstanding) == 0 && !r.Recovering && history.SinceMS != 0
	if r.Recovering || history.SinceMS == 0 {
		r.reportedThrough = time.Time{}
	}
}
