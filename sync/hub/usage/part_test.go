package usage

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
)

func daily(anchor time.Time) bucket.Cycle {
	return bucket.Cycle{Calendar: bucket.Days, Period: bucket.Day, Anchor: bucket.AnchorAt(anchor)}
}

func monthly(anchor time.Time) bucket.Cycle {
	return bucket.Cycle{Calendar: bucket.Months, Period: bucket.Month, Anchor: bucket.AnchorAt(anchor)}
}

func tallyOf(user, plan string, cycle bucket.Cycle, cost, credit bucket.Tokens) *bucket.Tally {
	return &bucket.Tally{Key: []byte("api:UTC:user:" + user), Zone: time.UTC, Plan: plan, Cycle: cycle, Cost: cost, Credit: credit}
}

func (r rig) open(request Request) *Statement {
	r.t.Helper()
	request.Rule = "api"
	s, err := Read(r.t.Context(), r.ask, request)
	r.must(err)
	return s
}

// askReleased answers as a worker that knows neither selections nor parts.
func (r rig) askReleased(ctx context.Context, _ string, data []byte) ([]byte, error) {
	var q query
	r.must(bus.Decode(data, &q))
	answer, err := r.read(ctx, &query{Kind: q.Kind, Page: q.Page, Cursor: q.Cursor})
	answer.Parts = nil
	return bus.Encode(&answer), err
}

// details gives the usage and credit of each user, plan and period.
func details(s *Statement) map[string][2]bucket.Tokens {
	all := map[string][2]bucket.Tokens{}
	for _, row := range s.Rows {
		name := fmt.Sprintf("%s %q", row.Attributes["user"], row.Plan)
		if row.Period != nil {
			name += " " + row.Period.Start.Format(time.DateTime)
		}
		all[name] = [2]bucket.Tokens{all[name][0] + row.Usage, all[name][1] + row.Credit}
	}
	return all
}

func TestPlansPeriodsAndCreditAreExactThroughFaults(t *testing.T) {
	r, plans := newRig(t), []string{"", "free", "p/r;o=é credit"}
	for seed := range uint64(4) {
		r.empty()
		random, began := rand.New(rand.NewPCG(seed, 2)), lastWeek().Add(12*time.Hour-time.Minute)
		now, boot, want := began, int64(1), map[string][2]bucket.Tokens{}
		table := NewTable(newRun(boot, "eu", now), 100, true)
		var journal, batches [][]byte
		save := func(records [][]byte) { journal = append(journal, records...) }
		for step := range 300 {
			now = now.Add(time.Duration(random.IntN(800)) * time.Millisecond)
			switch chance := random.IntN(100); {
			case chance < 60:
				user, cost := random.IntN(4), bucket.Tokens(random.IntN(9)*2-3)
				tally := tallyOf(fmt.Sprint(user), plans[random.IntN(3)], bucket.Cycle{}, cost, cost/2*bucket.Tokens(random.IntN(2)))
				name := fmt.Sprintf("%d %q", user, tally.Plan)
				if start := began.Add(time.Duration(user) * 25 * time.Second); user > 0 {
					if tally.Cycle = daily(start); now.Before(start) {
						start = start.AddDate(0, 0, -1)
					}
					name += " " + start.Format(time.DateTime)
				}
				want[name] = [2]bucket.Tokens{want[name][0] + cost, want[name][1] + tally.Credit}
				if chance < 30 {
					table.Bill(now, tally)
				}
				for repeat := 0; chance >= 30 && repeat < 2; repeat++ {
					table.AddOnce(now, bucket.ID{5: byte(step), 6: byte(step >> 8)}, []bucket.Tally{*tally}, false)
				}
			case chance < 90:
				for _, data := range table.Flush(now) {
					if batches = append(batches, data); random.IntN(4) > 0 {
						r.must(table.Hear(now, r.deliver(data)))
					}
				}
			case chance < 94:
				journal = nil
				table.All(save)
			case chance < 97:
				table.Changes(save)
			default:
				table.Changes(save)
				boot++
				table = NewTable(newRun(boot, "eu", now), 100, true)
				r.must(table.Restore(journal))
				journal = nil
				table.All(save)
			}
		}
		table.End()
		now = r.drain(r.drain(now, table), table)
		days := Period{dayOf(began), dayOf(now)}
		check := func(when string) {
			expect(t, fmt.Sprint("seed ", seed, " ", when), details(r.open(Request{Period: days, Detail: true})), want)
			whole := r.open(Request{Period: days})
			released, err := Read(t.Context(), r.askReleased, Request{Rule: "api", Period: days})
			r.must(err)
			expect(t, "rows without detail", len(whole.Rows), 4)
			expect(t, "rows without parts", sums(released), sums(whole))
		}
		check("at the end")
		open := r.backup()
		r.must(r.store.upkeep(t.Context(), time.Now()))
		check("once sealed")
		for _, data := range batches {
			r.deliver(data)
		}
		r.restore(open)
		check("after every batch came again")
		sealed := r.backup()
		r.empty()
		r.restore(sealed)
		check("once restored")
	}
}

func TestALateCommitTakesBackTheCreditAndPlanOfItsExpiredHold(t *testing.T) {
	r, now, twin := newRig(t), lastWeek(), NewTwin()
	cycle := monthly(now.Add(time.Minute))
	for i, tally := range []*bucket.Tally{tallyOf("ann", "free", cycle, 100, 40), tallyOf("ann", "pro", cycle, 60, 5), tallyOf("ann", "pro", cycle, 60, 5)} {
		at := now.Add(time.Duration(i) * 2 * time.Minute)
		stored, simulated := NewTable(newRun(int64(i+1), "eu", at), 9, false), NewTable(newRun(int64(i+1), "eu", at), 9, false)
		stored.AddOnce(at, bucket.ID{1}, []bucket.Tally{*tally}, i == 0)
		r.drain(at, stored)
		for simulated.AddOnce(at, bucket.ID{1}, []bucket.Tally{*tally}, i == 0); simulated.Stats().Backlog > 0; at = at.Add(time.Second) {
			answer, err := twin.Serve(at, simulated.Flush(at)[0])
			r.must(err)
			r.must(simulated.Hear(at, answer))
		}
	}
	days := Period{dayOf(now), dayOf(now)}
	s := r.open(Request{Period: days})
	expect(t, "rows", s.Rows, []Row{{
		Attributes: map[string]string{"user": "ann"}, Region: "eu", Admitted: 160, Refunded: 100, Usage: 60, Credit: 5, Plan: "pro",
		Plans: []PlanUsage{{"free", 100, 100, 0, 0}, {"pro", 60, 0, 60, 5}},
	}})
	expect(t, "totals", []bucket.Tokens{s.Total, s.Credit, ofRule("api", twin.ByBucket()), ofRule("api", twin.CreditByBucket())}, []bucket.Tokens{60, 5, 60, 5})
	inNewPeriod := details(r.open(Request{Period: days, Detail: true}))[`ann "free" `+now.Add(time.Minute).Format(time.DateTime)]
	expect(t, "the refund", inNewPeriod, [2]bucket.Tokens{-100, -40})
}

func TestPartsOutlastTheTotalsThatAnAgentForgetsAndAreBounded(t *testing.T) {
	r, now := newRig(t), lastWeek()
	table := NewTable(newRun(1, "eu", now), 1, false)
	for _, turn := range [][2]string{{"ann", "free"}, {"bob", "free"}, {"ann", "pro"}, {"bob", "free"}, {"ann", "free"}} {
		table.Bill(now, tallyOf(turn[0], turn[1], bucket.Cycle{}, 5, 1))
		now = r.drain(now, table)
	}
	request := Request{Period: Period{dayOf(now), dayOf(now)}, Detail: true}
	expect(t, "usage", details(r.open(request)), map[string][2]bucket.Tokens{`ann "free"`: {10, 2}, `ann "pro"`: {5, 1}, `bob "free"`: {10, 2}})

	for plan := range 2 * maxParts {
		table.Bill(now, tallyOf("cy", fmt.Sprint(plan), bucket.Cycle{}, 2, 1))
	}
	r.drain(now, table)
	expect(t, "beyond the bound", details(r.open(request))[`cy ""`], [2]bucket.Tokens{2 * maxParts, maxParts})
}

func TestTheFormatOfPartsIsPinned(t *testing.T) {
	now := time.UnixMilli(1_800_000_000_000)
	table, tally := NewTable(newRun(7, "eu", now), 9, true), tallyOf("ann", "pro plus", daily(now), 5, 2)
	table.Bill(now, tally)
	const totals = `"totals":[{"key":"api:UTC:user:ann","day":20833,"used":5,` +
		`"parts":[{"plan":"pro plus","start_ms":1800000000000,"end_ms":1800086400000,"used":5,"credit_used":2}]}]`
	table.Changes(func(records [][]byte) {
		expect(t, "record", string(records[0]), `{"version":1,"run":{"boot":7,"name":"a","region":"eu","started_ms":1800000000000},`+totals+`}`)
	})
	const parts = ";7/pro+plus/1800000000000/1800086400000=0,0,0,5,0;7/pro+plus/1800000000000/1800086400000/credit=0,0,0,2,0"
	expect(t, "cell", partsCell("7", &table.own.days[20833]["api:UTC:user:ann"].total), parts)
	expect(t, "allocations", testing.AllocsPerRun(10, func() { table.Bill(now, tally) }), 0)

	r, day := newRig(t), dayOf(lastWeek())
	const piece = `{"version":1,"page":{"rule":"api","day":%d},"cells":{"UTC:user:ann eu":";7=0,0,0,8,0"},"parts":{"UTC:user:ann eu":%q}}`
	r.restore([]json.RawMessage{fmt.Appendf(nil, piece, day, parts)})
	expect(t, "restored", details(r.open(Request{Period: Period{day, day}, Detail: true})),
		map[string][2]bucket.Tokens{`ann ""`: {3, 0}, `ann "pro plus" 2027-01-15 08:00:00`: {5, 2}})
	if Import(t.Context(), r.ask, fmt.Appendf(nil, piece, day, ";7/pro=0,0,0,1,0")) == nil {
		t.Error("malformed parts were imported")
	}
}

func FuzzSharesSumToTheirCell(f *testing.F) {
	f.Add(";7=0,0,0,8,1;sealed=0,0,0,2,0", ";7/pro/1/2=0,0,0,9,0;7/pro/1/2/credit=0,0,0,2,0;sealed//0/0=0,0,0,1,4")
	f.Fuzz(func(t *testing.T, whole, parts string) {
		shares, err := readShares(nil, cell(whole), cell(parts), map[string]bool{"7": true})
		if err != nil {
			return
		}
		var sum amounts
		for _, s := range shares {
			sum = sum.plus(s.amounts)
		}
		r, _ := cell(whole).read(map[string]bool{"7": true}, "")
		expect(t, "sum", sum, r.sum())
	})
}

func BenchmarkBill(b *testing.B) {
	now := time.Now()
	for name, tally := range map[string]*bucket.Tally{"plain": tallyOf("ann", "", bucket.Cycle{}, 1, 0), "anchored": tallyOf("ann", "pro", monthly(now), 2, 1)} {
		b.Run(name, func(b *testing.B) {
			table := NewTable(newRun(1, "eu", now), 9, true)
			b.ReportAllocs()
			for b.Loop() {
				table.Bill(now, tally)
			}
		})
	}
}
