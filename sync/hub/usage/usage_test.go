package usage

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/simulations/rigs/testbed"
	"github.com/quotasync/quotasync/sync/wire"
)

// A rig is a server on real Redis, called without NATS.
type rig struct {
	*Server
	t *testing.T
}

func newRig(t *testing.T) rig {
	return rig{&Server{store: newStore(testbed.StartRedis(t).Client(), wire.DefaultPrefix)}, t}
}

func (r rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) ask(ctx context.Context, command string, data []byte) ([]byte, error) {
	subject := wire.DefaultPrefix.Admin(command)
	return r.Commands()[subject](ctx, &nats.Msg{Subject: subject, Data: data})
}

func (r rig) deliver(data []byte) []byte {
	r.t.Helper()
	stored, err := r.ServeBatch(r.t.Context(), &nats.Msg{Data: data})
	r.must(err)
	return stored
}

// drain flushes until the ledger has everything, and returns the time then.
func (r rig) drain(now time.Time, table *Table) time.Time {
	for first := true; first || table.Stats().Backlog > 0; first = false {
		now = now.Add(idleEvery)
		for _, data := range table.Flush(now) {
			r.must(table.Hear(now, r.deliver(data)))
		}
	}
	return now
}

func (r rig) statement(first, last time.Time) *Statement {
	r.t.Helper()
	s, err := Read(r.t.Context(), r.ask, Request{Rule: "api", Period: Period{dayOf(first), dayOf(last)}})
	r.must(err)
	return s
}

func (r rig) backup() (pieces []json.RawMessage) {
	r.must(Export(r.t.Context(), r.ask, func(p json.RawMessage) error { pieces = append(pieces, p); return nil }))
	return pieces
}

func (r rig) restore(pieces []json.RawMessage) {
	for _, p := range pieces {
		r.must(Import(r.t.Context(), r.ask, p))
	}
}

func (r rig) empty() { r.must(r.store.client.FlushAll(r.t.Context()).Err()) }

// lastWeek is noon on a day that Redis's clock has left behind.
func lastWeek() time.Time { return (dayOf(time.Now().UTC()) - 7).date().Add(12 * time.Hour) }

func newRun(boot int64, region string, now time.Time) Run {
	return Run{Boot: boot, Name: "a", Region: region, StartedMS: now.UnixMilli()}
}

func add(table *Table, at time.Time, user string, cost bucket.Tokens) {
	table.Add(at, []byte("api:UTC:user:"+user), time.UTC, cost)
}

func sums(s *Statement) map[string]bucket.Tokens {
	all := map[string]bucket.Tokens{}
	for _, row := range s.Rows {
		all[row.Attributes["user"]+" "+row.Region] += row.Usage
	}
	return all
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestRandomRunsAreBilledExactly(t *testing.T) {
	r := newRig(t)
	for seed := range uint64(8) {
		r.empty()
		random, began := rand.New(rand.NewPCG(seed, 1)), lastWeek().Add(12*time.Hour-time.Minute) // the run crosses midnight
		now, boot, capacity := began, int64(1), []int{3, 100}[seed%2]
		table, want, total := NewTable(newRun(boot, "eu", now), capacity, true), map[string]bucket.Tokens{}, bucket.Tokens(0)
		var journal, batches, acks [][]byte
		var backup []json.RawMessage
		save := func(records [][]byte) { journal = append(journal, records...) }
		for range 500 {
			now = now.Add(time.Duration(random.IntN(600)) * time.Millisecond)
			switch step := random.IntN(100); {
			case step < 40:
				user, cost := fmt.Sprint(random.IntN(6)), bucket.Tokens(random.IntN(9)*2-3)
				add(table, now, user, cost)
				want[user+" eu"], total = want[user+" eu"]+cost, total+cost
			case step < 60:
				batches = append(batches, table.Flush(now)...)
			case step < 78 && len(batches) > 0: // one from long ago, and the latest
				for _, data := range [][]byte{batches[random.IntN(len(batches))], batches[len(batches)-1]} {
					if ack := r.deliver(data); bytes.Contains(data, fmt.Appendf(nil, `"sender":%d,`, boot)) {
						acks = append(acks, ack)
					}
				}
			case step < 94 && len(acks) > 0:
				r.must(table.Hear(now, acks[len(acks)-1-random.IntN(min(3, len(acks)))]))
			case step < 96:
				journal = nil
				table.All(save)
			case step < 98:
				table.Changes(save)
				boot, acks = boot+1, nil
				table = NewTable(newRun(boot, "eu", now), capacity, true)
				r.must(table.Restore(journal))
			default:
				r.restore(backup)
				backup = r.backup()
			}
		}
		table.End()
		now = r.drain(r.drain(now, table), table)
		check := func(when string) {
			s := r.statement(began, now)
			if s.Total != total || !s.Final || s.DataLost || capacity > 6 && !maps.Equal(sums(s), want) {
				t.Fatalf("seed %d, %s: got %+v, want a final %d in %v", seed, when, s, total, want)
			}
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
		r.restore(backup)
		r.restore(sealed)
		check("once restored")
	}
}

func TestACellKeepsOneAccountForARunAndThenOneInAll(t *testing.T) {
	r, now := newRig(t), lastWeek()
	p := page{"api", dayOf(now)}
	stored := func() string { return r.store.client.HGet(t.Context(), r.store.pageKey(p), "UTC:user:ann eu").Val() }
	for boot := range int64(2) {
		table := NewTable(newRun(boot+1, "eu", now), 1, false)
		for _, user := range strings.Fields("ann bob ann bob ann") {
			add(table, now, user, 5)
			now = r.drain(now, table)
		}
		table.End()
		r.drain(now, table)
	}
	expect(t, "key", r.store.pageKey(p), fmt.Sprintf("quotasync:{usage}:v1:day:%d:api", p.Day))
	expect(t, "open cell", stored(), ";1=4,10,0,5,0;2=4,10,0,5,0")
	late := NewTable(newRun(3, "eu", now), 1, false)
	add(late, now, "ann", 1)

	r.must(r.store.upkeep(t.Context(), time.Now()))
	expect(t, "sealed cell", stored(), ";sealed=0,0,0,30,0")
	r.drain(now, late)
	expect(t, "usage with a run that was never heard before", sums(r.statement(now, now))["ann eu"], 31)

	r.must(r.store.upkeep(t.Context(), now.AddDate(0, 13, -3)))
	expect(t, "usage after nearly 13 months", sums(r.statement(now, now))["ann eu"], 31)
	r.must(r.store.upkeep(t.Context(), now.AddDate(0, 14, 1)))
	expect(t, "cell after 14", stored(), "")
}

func TestAPeriodWaitsForEveryRun(t *testing.T) {
	r, now := newRig(t), lastWeek()
	idle, dead := NewTable(newRun(1, "eu", now), 9, false), NewTable(newRun(2, "us", now), 9, false)
	idle.Announce()
	add(dead, now, "ann", 1)
	r.drain(r.drain(now, idle), dead)
	expect(t, "outstanding", len(r.statement(now, now).Outstanding), 2)
	expect(t, "final before they started", r.statement(now.AddDate(0, 0, -1), now.AddDate(0, 0, -1)).Final, true)
	expect(t, "unrecorded before the records begin", r.statement(now.AddDate(0, 0, -1), now.AddDate(0, 0, -1)).Unrecorded(), true)
	expect(t, "unrecorded though it was sent late", r.statement(now, now).Unrecorded(), false)

	r.drain(now.AddDate(0, 0, 1), idle)
	s := r.statement(now, now)
	if s.Final || len(s.Outstanding) != 1 || s.Outstanding[0].Run != "2" {
		t.Fatalf("got %+v, want run 2 outstanding", s)
	}
	r.must(Dismiss(t.Context(), r.ask, "2"))
	expect(t, "final once dismissed", r.statement(now, now).Final, true)
	expect(t, "today is final", r.statement(time.Now().UTC(), time.Now().UTC().AddDate(0, 0, 1)).Final, false)
}

func TestABacklogIsNotVouchedFor(t *testing.T) {
	r, now := newRig(t), lastWeek()
	table := NewTable(newRun(1, "eu", now), 1e6, false)
	for user := range batchTotals + 1 {
		add(table, now, fmt.Sprint(user), 1)
	}
	tomorrow := now.AddDate(0, 0, 1)
	r.must(table.Hear(tomorrow, r.deliver(table.Flush(tomorrow)[0])))
	expect(t, "final after one batch", r.statement(now, now).Final, false)
	r.drain(tomorrow, table)
	s := r.statement(now, now)
	expect(t, "final after two", s.Final, true)
	expect(t, "total", s.Total, batchTotals+1)
}

func TestLostDataIsToldAndSentAgain(t *testing.T) {
	r, now := newRig(t), time.Now().UTC()
	table := NewTable(newRun(1, "eu", now), 9, false)
	add(table, now, "ann", 3)
	later := r.drain(now, table)
	backup := r.backup()
	r.empty()
	r.drain(later, table)
	today, before := r.statement(now, now), now.AddDate(0, 0, -3)
	if today.Total != 3 || !today.DataLost || !r.statement(before, before).DataLost {
		t.Errorf("got %+v, want 3, and a loss that reaches back", today)
	}
	r.restore(backup)
	expect(t, "total once restored", r.statement(now, now).Total, 3)
	expect(t, "lost before the backup", r.statement(before, before).DataLost, false)
}

func TestDaysFollowTheRulesZone(t *testing.T) {
	r, now := newRig(t), lastWeek().Add(4*time.Hour)
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	r.must(err)
	table, tomorrow := NewTable(newRun(1, "eu", now), 9, false), now.AddDate(0, 0, 1)
	table.Add(now, []byte("api:Asia/Tokyo"), tokyo, 2)
	r.drain(now, table)
	s := r.statement(tomorrow, tomorrow)
	expect(t, "total", s.Total, 2)
	expect(t, "start", s.Start.UTC(), now.Add(-time.Hour))
}

func TestFormatsArePinned(t *testing.T) {
	now := time.UnixMilli(1_800_000_000_000)
	table := NewTable(newRun(7, "eu", now), 9, true)
	add(table, now, "ann", 5)
	add(table, now, "ann", -2)
	const run, totals = `"run":{"boot":7,"name":"a","region":"eu","started_ms":1800000000000}`, `"totals":[{"key":"api:UTC:user:ann","day":20833,"used":5,"refunded":2}]`
	table.Changes(func(records [][]byte) { expect(t, "record", string(records[0]), `{"version":1,`+run+`,`+totals+`}`) })
	expect(t, "batch", string(table.Flush(now)[0]), `{"version":1,"sender":7,`+run+`,"seq":1,"acked":0,"epoch":0,"through_ms":1799999997000,`+totals+`}`)
	expect(t, "error of an ack", table.Hear(now, []byte(`{"version":1,"boot":7,"seq":1,"epoch":0,"later":1}`)), nil)
	expect(t, "backlog", table.Stats().Backlog, 0)
	if table.Hear(now, []byte(`{"version":2}`)) == nil || table.Restore([][]byte{[]byte(`{"version":2}`)}) == nil {
		t.Error("an unknown version was read")
	}
	key := []byte("api:UTC:user:ann")
	expect(t, "allocations", testing.AllocsPerRun(10, func() { table.Add(now, key, time.UTC, 1) }), 0)

	r, day := newRig(t), lastWeek()
	r.restore([]json.RawMessage{
		fmt.Appendf(nil, `{"version":1,"page":{"rule":"api","day":%d},"cells":{"UTC:user:a%%3Ab eu":";sealed=0,0,0,9,1;5=0,0,0,4,0;6=2,1,0,1,0"},"closed":["5"]}`, dayOf(day)),
		[]byte(`{"version":1,"marks":{"now_ms":9,"since_ms":1,"losses":[[2,3]]}}`),
		[]byte(`{"version":1,"runs":{"6":{"name":"a","region":"eu","started_ms":1,"through_ms":2,"heard_ms":2,"seq":1,"epoch":0,"ended":false,"dismissed":false}}}`),
	})
	s := r.statement(day, day)
	expect(t, "restored usage", sums(s), map[string]bucket.Tokens{"a:b eu": 10})
	expect(t, "outstanding", s.Outstanding, []Outstanding{{"a", "eu", "6", fromMillis(2)}})
	if Import(t.Context(), r.ask, []byte(`{"version":1,"page":{"rule":"api","day":1},"cells":{"x eu":";5=1"}}`)) == nil {
		t.Error("a malformed cell was imported")
	}
}

func TestPeriodsAndFilters(t *testing.T) {
	for text, want := range map[string]string{
		"2028-02": "2028-02-01 2028-02-29", "2026-11-05": "2026-11-05 2026-11-05", "2026-11-15..2026-12": "2026-11-15 2026-12-31",
		"2026-13": "", "2026-02-30": "", "2026-12..2026-11": "", "November": "",
	} {
		if p, err := ParsePeriod(text); (err != nil) != (want == "") || err == nil && fmt.Sprint(p.First, " ", p.Last) != want {
			t.Errorf("%s: got %v, %v, want %q", text, p, err, want)
		}
	}
	secret := string(bucket.AppendSecret(nil, []byte("sk-0123456789"))[1:])
	for _, c := range [][3]string{{"ip", "2001:db8::7", "2001%3Adb8%3A%3A/64"}, {"ip", "::ffff:192.0.2.1", "192.0.2.1"}, {"key", "sk-0123456789", secret}, {"key", secret, secret}} {
		if !selects(c[0], c[1], c[2]) || selects(c[0], c[1], "other") {
			t.Errorf("%s=%s does not select just %s", c[0], c[1], c[2])
		}
	}
}
