package ledger

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/simulations/rigs/testbed"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

var update = flag.Bool("update", false, "rewrite the worked trace in the design pages")

// A trace plays one strict bucket between homes and the ledger, and tabulates their variables.
type trace struct {
	t        *testing.T
	start    bucket.Micros
	now      bucket.Micros
	policy   *bucket.Policy
	store    *Memory
	ledger   *Ledger
	homes    []*tracedHome
	admitted bucket.Tokens
	table    string
}

type tracedHome struct {
	home.Bucket
	name    string
	boot    int64
	monitor *uplink.Monitor
	last    *wire.Batch
}

func (tr *trace) addHome(name, region string) *tracedHome {
	h := &tracedHome{name: name, boot: int64(len(tr.homes) + 1), last: new(wire.Batch)}
	h.Bucket, h.monitor = home.New(tr.policy, wire.AccountID{Boot: h.boot}), uplink.NewMonitor(tr.now, region, true, uplink.Thresholds{After: bucket.Hour})
	tr.homes = append(tr.homes, h)
	return h
}

func (tr *trace) moment(h *tracedHome) home.Moment {
	m := home.Moment{Mono: tr.now, Link: h.monitor.Link(tr.now)}
	h.Advance(m, tr.policy)
	return m
}

// flush sends a batch, with a report if one is due, and applies the reply. wanted is the cost of the requests that wait.
func (tr *trace) flush(h *tracedHome, wanted bucket.Tokens) {
	batch := &wire.Batch{Boot: h.boot, Seq: h.last.Seq + 1}
	var report wire.Report
	receipt, due := h.Report(tr.moment(h), batch.Seq, home.Waiters{Total: wanted, Oldest: min(wanted, 1)}, true, &report)
	if due {
		report.Key = "quota"
		batch.Reports = []wire.Report{report}
	}
	h.monitor.Stamp(tr.now, batch)
	h.last = batch
	reply := tr.deliver(batch)
	if h.monitor.Hear(tr.now, tr.now, reply) {
		h.Restore()
	}
	if due {
		h.Hear(tr.moment(h), receipt, &reply.Grants[0])
	}
}

func (tr *trace) deliver(batch *wire.Batch) *wire.Reply {
	reply, _, err := tr.ledger.Answer(tr.t.Context(), batch)
	if err != nil {
		tr.t.Fatal(err)
	}
	return reply
}

// offer gives a home requests, which it admits only from its lease.
func (tr *trace) offer(h *tracedHome, requests int) {
	for range requests {
		m := tr.moment(h)
		if verdict, _ := h.Check(m, 1, 0, true); verdict == home.Admit {
			h.Spend(m, 1)
			tr.admitted++
		}
	}
}

func (tr *trace) step(ms bucket.Micros, what string, do func()) {
	tr.now = tr.start + ms*bucket.Millisecond
	do()
	var used bucket.Milli
	var told, aside, leases []string
	note := func(list *[]string, name string, tokens bucket.Tokens) {
		if tokens > 0 {
			*list = append(*list, fmt.Sprint(name, " ", tokens))
		}
	}
	if r := tr.store.data.records["quota"]; r != nil {
		used = r.state.Used
		for _, a := range r.accounts {
			note(&told, tr.homes[a.id.Boot-1].name, a.told.Floor())
			note(&aside, tr.homes[a.id.Boot-1].name, a.aside.Floor())
		}
	}
	for _, h := range tr.homes {
		note(&leases, h.name, h.Left(tr.moment(h)))
	}
	join := func(items []string) string { return strings.Join(items, ", ") }
	tr.table += testbed.TableRow(fmt.Sprintf("%.1f", float64(ms)/1000), what, fmt.Sprint(used.Floor()), join(told), join(aside), join(leases), fmt.Sprint(tr.admitted))
}

func newTrace(t *testing.T, daily bucket.Tokens) *trace {
	const noon = 1_781_524_800 * bucket.Second
	limit := bucket.Limit{Algorithm: bucket.FixedWindow, Count: daily, Burst: daily, Period: bucket.Day}
	tr := &trace{t: t, start: noon, now: noon, policy: &bucket.Policy{Limit: limit, Strict: true}}
	tr.store = NewMemory(func() bucket.Micros { return tr.now })
	tr.ledger = New(tr.store, DefaultReclaim)
	tr.table = testbed.TableHead("Second", "Event", "`used`", "`told`", "`aside`", "Homes' leases", "Admitted")
	return tr
}

func TestReferenceOfTheWorkedTrace(t *testing.T) {
	tr := newTrace(t, 10)
	a, b, c := tr.addHome("A", "us"), tr.addHome("B", "eu"), tr.addHome("C", "ap")

	tr.step(0, "A asks for 4", func() { tr.flush(a, 4) })
	tr.step(100, "B asks for 9, and gets what is free", func() { tr.flush(b, 9) })
	tr.step(200, "A admits 4, and B admits 2", func() { tr.offer(a, 4); tr.offer(b, 2) })
	tr.step(300, "A reports. B is cut off", func() { tr.flush(a, 0) })
	tr.step(400, "A's report arrives again", func() { tr.deliver(a.last) })
	tr.step(1200, "B's lease is over. A asks for 1, and the ledger expires B", func() { tr.flush(a, 1) })
	tr.step(2000, "B is back, and reports 2 used. The other 4 are its lease again", func() { tr.flush(b, 0) })
	tr.step(2100, "B releases them", func() { tr.flush(b, 0) })
	tr.step(3000, "**Redis is emptied**", func() { tr.store.Revert(Snapshot{}) })
	tr.step(3100, "C asks for 7, and admits them", func() { tr.flush(c, 7); tr.offer(c, 7) })
	tr.step(3200, "B's heartbeat gets a new epoch, and B reports `known`", func() { tr.flush(b, 0); tr.flush(b, 0) })
	tr.step(3300, "C reports, and asks in vain for 1 more", func() { tr.flush(c, 1); tr.offer(c, 1) })
	tr.step(3400, "A's heartbeat gets a new epoch too, and A reports a `known` of 10", func() { tr.flush(a, 0); tr.flush(a, 0) })
	testbed.ExpectGenerated(t, "../../../docs/design/protocol.md", "trace", tr.table, *update)
}

func TestARollbackDoesNotChargeAgainALeaseThatIsKnownToBeSpent(t *testing.T) {
	tr := newTrace(t, 100)
	a, b := tr.addHome("A", "us"), tr.addHome("B", "eu")
	spend := func(h *tracedHome, requests int) {
		tr.flush(h, bucket.Tokens(requests))
		tr.offer(h, requests)
		tr.flush(h, 0)
	}
	var saved Snapshot
	tr.step(0, "B spends 30", func() { spend(b, 30) })
	tr.step(100, "A leases 10", func() { tr.flush(a, 10); saved = tr.store.Snapshot() })
	tr.step(200, "A spends them, reports, and is gone", func() { tr.offer(a, 10); tr.flush(a, 0) })
	tr.step(300, "B spends 1", func() { spend(b, 1) })
	tr.step(3000, "Redis rolls back", func() { tr.store.Revert(saved) })
	tr.step(3100, "B restores", func() { tr.flush(b, 0); tr.flush(b, 0) })
	if used := tr.store.data.records["quota"].state.Used; tr.admitted != 41 || used != tr.admitted.Milli() {
		t.Errorf("want 41 admitted and used:\n%s", tr.table)
	}
}
