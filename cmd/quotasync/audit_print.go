package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/quotasync/quotasync/sync/audit"
)

// auditTotals count requests. Unsettled is the part of Allowed that is only an upper bound.
type auditTotals struct {
	Allowed   int64 `json:"allowed"`
	Denied    int64 `json:"denied"`
	Dropped   int64 `json:"dropped"`
	Unsettled int64 `json:"unsettled"`
}

func (t *auditTotals) add(r *audit.Record) {
	switch {
	case r.Verdict == nil:
		t.Dropped += r.Count
	case r.FollowsHold():
	case !r.Allowed:
		t.Denied += r.Count
	default:
		t.Allowed += r.Count
		if r.Unsettled {
			t.Unsettled += r.Count
		}
	}
}

func (t auditTotals) String() string {
	text := fmt.Sprintf("%d allowed, %d denied, %d dropped", t.Allowed, t.Denied, t.Dropped)
	if t.Unsettled > 0 {
		text += fmt.Sprintf("; %d of those allowed were leased, and perhaps not used", t.Unsettled)
	}
	return text
}

type recordPrinter struct {
	out            *bufio.Writer
	asJSON, silent bool
	found          bool
	totals         auditTotals
	gathered       []audit.Record
}

// maxGathered records are sorted together. Further ones are sorted apart.
const maxGathered = 100_000

func (p *recordPrinter) gather(records []audit.Record) error {
	p.gathered = append(p.gathered, records...)
	if len(p.gathered) < maxGathered {
		return nil
	}
	return p.printGathered()
}

func (p *recordPrinter) printGathered() error {
	records := p.gathered
	p.gathered = nil
	slices.SortStableFunc(records, func(a, b audit.Record) int { return a.Time.Compare(b.Time) })
	return p.print(records)
}

func (p *recordPrinter) print(records []audit.Record) error {
	encoder := newJSONEncoder(p.out)
	for i := range records {
		p.found = true
		p.totals.add(&records[i])
		switch {
		case p.silent:
		case p.asJSON:
			if err := encoder.Encode(&records[i]); err != nil {
				return err
			}
		default:
			printRecord(p.out, &records[i])
		}
	}
	return p.out.Flush()
}

const recordTime = "2006-01-02T15:04:05.000Z"

// printRecord writes when, where and the verdict, then why in brackets, then the attributes.
func printRecord(out io.Writer, r *audit.Record) {
	fmt.Fprintf(out, "%s %s/%s ", r.Time.Format(recordTime), oneWord(r.Region), oneWord(r.Agent))
	if r.Verdict == nil {
		fmt.Fprintf(out, "GAP: %d decisions until %s were not recorded\n", r.Count, r.Until.Format(recordTime))
		return
	}
	verdict, why := "denied", []string{}
	if r.FollowsHold() {
		verdict = r.Kind
	} else if r.Allowed {
		verdict = "allowed"
	}
	note := func(worthSaying bool, format string, args ...any) {
		if worthSaying {
			why = append(why, fmt.Sprintf(format, args...))
		}
	}
	charges := r.Kind != "renew" && r.Kind != "release"
	note(charges, "rule %s", oneWord(cmp.Or(r.Rule, "-")))
	note(r.Plan != "", "plan %s", oneWord(r.Plan))
	note(r.Reason != "", "reason %s", oneWord(r.Reason))
	note(r.Limit >= 0, "%d of %d left", r.Remaining, r.Limit)
	note(charges && r.Cost != 1, "cost %d", r.Cost)
	note(r.Shadow != "", "%s would deny", oneWord(r.Shadow))
	note(r.Kind == "adjust", "adjustment")
	note(r.Kind == "hold", "hold")
	note(r.CallID != "", "id %s", oneWord(r.CallID))
	note(r.Found != nil && !*r.Found, "no open hold")
	note(r.Kind == "lease" && !r.Unsettled, "%d by the proxy", r.Count)
	note(r.Unsettled, "up to %d by the proxy", r.Count)
	note(r.RulesVersion != "", "rules %s", oneWord(r.RulesVersion))
	fmt.Fprintf(out, "%s (%s)", verdict, strings.Join(why, ", "))
	for _, name := range slices.Sorted(maps.Keys(r.Attributes)) {
		fmt.Fprintf(out, " %s=%s", oneWord(name), oneWord(r.Attributes[name]))
	}
	fmt.Fprintln(out)
}
