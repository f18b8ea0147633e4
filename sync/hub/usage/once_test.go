package usage

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/simulations/rigs/testbed"
	"github.com/quotasync/quotasync/sync/bus"
)

const idMemory = time.Duration(idMemoryMS) * time.Millisecond

func idOf(name any) bucket.ID { return bucket.IDOf(fmt.Append(nil, name)) }

func tally(key string, cost bucket.Tokens) []bucket.Tally {
	return []bucket.Tally{{Key: []byte(key), Cost: cost, Zone: time.UTC}}
}

func commit(table *Table, at time.Time, id any, cost bucket.Tokens) {
	table.AddOnce(at, idOf(id), tally("api:UTC:user:ann", cost), false)
}

func expire(table *Table, at time.Time, id any, cost bucket.Tokens) {
	table.AddOnce(at, idOf(id), tally("api:UTC:user:ann", cost), true)
}

// carry delivers the batches that are due, and their acknowledgements.
func carry(t testing.TB, now time.Time, table *Table, twin *Twin) {
	for _, data := range table.Flush(now) {
		answer, err := twin.Serve(now, data)
		testbed.Must(t, err)
		testbed.Must(t, table.Hear(now, answer))
	}
}

func TestAnIDIsBilledOnceInARegion(t *testing.T) {
	type call struct {
		bill  func(*Table, time.Time, any, bucket.Tokens)
		after time.Duration
		cost  bucket.Tokens
	}
	r, now := newRig(t), lastWeek()
	for name, c := range map[string]struct {
		calls []call
		want  bucket.Tokens
	}{
		"a repeat":                  {[]call{{commit, 0, 5}, {commit, 0, 5}, {commit, idMemory, 5}}, 5},
		"a repeated refund":         {[]call{{commit, 0, -5}, {commit, time.Second, -5}}, -5},
		"a new use":                 {[]call{{commit, 0, 5}, {commit, idMemory + time.Millisecond, 7}}, 12},
		"a repeat after a new use":  {[]call{{commit, 0, 5}, {commit, 3 * idMemory / 2, 7}, {commit, time.Second, 5}}, 12},
		"two expiries":              {[]call{{expire, 0, 100}, {expire, 0, 100}}, 100},
		"a late commit":             {[]call{{expire, 0, 100}, {commit, time.Minute, 5}, {commit, 11 * time.Minute, 5}, {expire, 0, 100}}, 5},
		"a late commit of nothing":  {[]call{{expire, 0, 100}, {commit, time.Minute, 0}}, 0},
		"an expiry after a commit":  {[]call{{commit, 0, 5}, {expire, time.Minute, 100}}, 5},
		"an expiry between commits": {[]call{{expire, idMemory, 100}, {commit, 0, 5}, {commit, 2 * idMemory, 7}}, 12},
	} {
		r.empty()
		for i, call := range c.calls {
			table := NewTable(newRun(int64(i+1), "eu", now), 9, false)
			call.bill(table, now.Add(call.after), "x", call.cost)
			r.drain(now, table)
		}
		other := NewTable(newRun(9, "us", now), 9, false)
		commit(other, now, "x", 1)
		r.drain(now, other)
		expect(t, name, sums(r.statement(now, now)), map[string]bucket.Tokens{"ann eu": c.want, "ann us": 1})
	}
}

func TestALateCommitRefundsOnItsOwnDay(t *testing.T) {
	r, midnight := newRig(t), lastWeek().Add(3*time.Hour)
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	r.must(err)
	table, tomorrow := NewTable(newRun(1, "eu", midnight), 9, false), midnight.AddDate(0, 0, 1)
	table.AddOnce(midnight.Add(-time.Minute), idOf(1), []bucket.Tally{{Key: []byte("api:Asia/Tokyo:user:ann"), Cost: 100, Zone: tokyo}}, true)
	table.AddOnce(midnight, idOf(1), []bucket.Tally{{Key: []byte("api:Asia/Tokyo:user:bob"), Cost: 5, Zone: tokyo}}, false)
	r.drain(midnight, table)
	expect(t, "the first day", sums(r.statement(midnight, midnight)), map[string]bucket.Tokens{"ann eu": 100})
	expect(t, "the second", sums(r.statement(tomorrow, tomorrow)), map[string]bucket.Tokens{"ann eu": -100, "bob eu": 5})
}

func TestAPeriodAndAStopWaitForClaims(t *testing.T) {
	r, began := newRig(t), lastWeek()
	table, now := NewTable(newRun(1, "eu", began), 1e6, false), began.AddDate(0, 0, 3)
	for user := range 3 * batchTotals { // so that the claim's total waits behind later ones
		add(table, now, fmt.Sprint(user), 1)
	}
	commit(table, began, 1, 5)
	table.End()
	for !table.Stats().Done {
		r.must(table.Hear(now, r.deliver(table.Flush(now)[0])))
		if s := r.statement(began, began); s.Final != (s.Total == 5) || table.Stats().Done && !s.Final {
			t.Fatalf("got %+v, want it final just when it has the claim", s)
		}
	}
	expect(t, "unjudged, for being days late", table.Stats().Unjudged, 1)
}

func TestAWorkerThatKnowsNoClaimsHasThemBilled(t *testing.T) {
	r, now := newRig(t), lastWeek()
	table := NewTable(newRun(1, "eu", now), 9, false)
	commit(table, now, 1, 5)
	var b batch
	r.must(bus.Decode(table.Flush(now)[0], &b))
	b.Claims = nil
	r.must(table.Hear(now, r.deliver(bus.Encode(&b))))
	r.drain(now, table)
	expect(t, "total", r.statement(now, now).Total, 5)
	expect(t, "unjudged", table.Stats().Unjudged, 1)
}

func TestAFloodOfClaimsInAnOutageIsBilledAndLeavesRoom(t *testing.T) {
	now, twin := lastWeek(), NewTwin()
	table := NewTable(newRun(1, "eu", now), 9, false)
	table.maxWaiting = 100
	for id := range 1000 {
		table.AddOnce(now, idOf(id), tally("ip:UTC", 1), false)
	}
	commit(table, now, "x", 5)
	commit(table, now, "x", 5)
	for table.End(); !table.Stats().Done; {
		carry(t, now, table, twin)
	}
	expect(t, "unjudged", table.Stats().Unjudged, 950)
	expect(t, "sums", []bucket.Tokens{ofRule("ip", twin.ByBucket()), ofRule("api", twin.ByBucket())}, []bucket.Tokens{1000, 5})
}

func TestBatchesAndAnswersStayWithinAMessage(t *testing.T) {
	now, twin, key := lastWeek(), NewTwin(), "api:UTC:user:"+strings.Repeat("x", 400)
	table := NewTable(newRun(1, "eu", now), 9, true)
	for _, provisional := range []bool{true, false} {
		for id := range 9000 {
			table.AddOnce(now, idOf(id), tally(key, 1), provisional)
		}
	}
	for _, record := range journalOf(table) {
		expect(t, "a record is small", len(record) < 2*recordBytes, true)
	}
	for table.End(); !table.Stats().Done; {
		data := table.Flush(now)[0]
		answer, err := twin.Serve(now, data)
		testbed.Must(t, err)
		testbed.Must(t, table.Hear(now, answer))
		if size := max(len(data), len(answer)); size > bundleBytes+2000 {
			t.Fatalf("a message has %d bytes", size)
		}
	}
	expect(t, "sum", ofRule("api", twin.ByBucket()), 9000)
}

func TestClaimsKeepUpOverASlowLink(t *testing.T) {
	// An answer takes 180 ms on the link and up to 220 ms at the worker, and batches leave on a tick.
	const tick, ticksPerAnswer, perTick = 100 * time.Millisecond, 4, 1500
	now, twin, answers := lastWeek(), NewTwin(), map[int][]byte{}
	table := NewTable(newRun(1, "eu", now), 9, false)
	for i := range 100 {
		now = now.Add(tick)
		for id := range perTick {
			commit(table, now, i*perTick+id, 1)
		}
		if answer := answers[i]; answer != nil {
			testbed.Must(t, table.Hear(now, answer))
		}
		for _, data := range table.Flush(now) {
			answers[i+ticksPerAnswer], _ = twin.Serve(now, data)
		}
		if backlog := table.Stats().Backlog; backlog > 10*perTick {
			t.Fatalf("after %d ticks, %d wait", i, backlog)
		}
	}
}

// A crashingAgent has a table, its journal, and the answers on their way to it.
type crashingAgent struct {
	*Table
	region           string
	journal, answers [][]byte
}

func (a *crashingAgent) save(records [][]byte) { a.journal = append(a.journal, records...) }

func TestRandomClaimsAreBilledOnce(t *testing.T) {
	for seed := range uint64(120) {
		// In odd seeds a crash loses what the journal lacks, and tears its last write. Otherwise only verdicts are lost.
		random, lossy := rand.New(rand.NewPCG(seed, 2)), seed%2 == 1
		now, twin, boot := time.UnixMilli(1_800_057_600_000).Add(-time.Minute), NewTwin(), int64(0) // it crosses midnight
		start := func(a *crashingAgent) {
			boot++
			a.Table, a.answers = NewTable(newRun(boot, a.region, now), []int{2, 100}[seed/2%2], true), nil
			random.Shuffle(len(a.journal), func(i, j int) { a.journal[i], a.journal[j] = a.journal[j], a.journal[i] })
			testbed.Must(t, a.Restore(a.journal))
		}
		agents := []*crashingAgent{{region: "eu"}, {region: "eu"}, {region: "us"}}
		for _, a := range agents {
			start(a)
		}
		// Each id has a rule of its own, so that no error hides another. A few share one, and so compete for its room.
		ruleOf := func(id int) string { return fmt.Sprint("r", min(id, 20)) }
		type use struct {
			region string
			id     int
		}
		billed, batches := map[use]bucket.Tokens{}, map[*crashingAgent][][]byte{}
		for range 600 {
			now = now.Add(time.Duration(random.IntN(400)) * time.Millisecond)
			a := agents[random.IntN(len(agents))]
			switch step := random.IntN(100); {
			case step < 25:
				u := use{a.region, random.IntN(50)}
				key, provisional := fmt.Sprint(ruleOf(u.id), ":UTC:user:", u.id%7), !lossy && random.IntN(3) == 0
				cost := map[bool]bucket.Tokens{false: 1, true: 1000}[provisional]
				a.AddOnce(now, idOf(u.id), slices.Concat(tally(key, cost), tally(key, cost)), provisional)
				if !provisional || billed[u] == 0 {
					billed[u] = 2 * cost
				}
				if !lossy {
					a.Changes(a.save)
				}
			case step < 50:
				batches[a] = append(batches[a], a.Flush(now)...)
			case step < 72 && len(batches[a]) > 0: // one from long ago, and the latest few
				sent := batches[a]
				for _, data := range append([][]byte{sent[random.IntN(len(sent))]}, sent[max(0, len(sent)-3):]...) {
					answer, err := twin.Serve(now, data)
					testbed.Must(t, err)
					if strings.Contains(string(data), fmt.Sprintf(`"sender":%d,`, a.own.run.Boot)) {
						a.answers = append(a.answers, answer)
					}
				}
			case step < 92 && len(a.answers) > 0:
				for range 3 {
					testbed.Must(t, a.Hear(now, a.answers[len(a.answers)-1-random.IntN(min(4, len(a.answers)))]))
				}
			case step < 95:
				a.Changes(a.save)
			case step < 97:
				a.journal = journalOf(a.Table)
			default:
				if whole := len(a.journal); lossy {
					a.Changes(a.save)
					a.journal = a.journal[:whole+random.IntN(len(a.journal)-whole+1)]
				} else if seed/2%2 == 0 { // a full table may refund twice what it replaced since its last write
					a.Changes(a.save)
				}
				start(a)
			}
		}
		for _, a := range agents {
			for a.End(); !a.Stats().Done; now = now.Add(ackTimeout) {
				carry(t, now, a.Table, twin)
			}
			expect(t, "charges that wait", a.waiting, 0)
		}
		want := map[string]bucket.Tokens{}
		for u, cost := range billed {
			want[ruleOf(u.id)] += cost
		}
		for rule, sum := range want {
			if got := ofRule(rule, twin.ByBucket()); got > sum || got < sum && !lossy {
				t.Fatalf("seed %d: %s is billed %d, want %d", seed, rule, got, sum)
			}
		}
	}
}

func TestARestoredClaimIsInItsTotalOnce(t *testing.T) {
	now, twin := lastWeek(), NewTwin()
	table := NewTable(newRun(1, "eu", now), 1, true)
	commit(table, now, 1, 5)
	waiting := journalOf(table)
	carry(t, now, table, twin)
	// A rewrite that the verdict came in the middle of has both the claim and a total with it.
	rewritten, _ := table.recordOf(table.own)
	rewritten.Judged = 0
	torn := append(slices.Clone(waiting), bus.Encode(&rewritten))
	for _, user := range strings.Fields("bob ann bob ann") { // each displaces the last
		carry(t, now.Add(idleEvery), table, twin)
		add(table, now, user, 100)
		now = now.Add(idleEvery)
	}
	carry(t, now.Add(idleEvery), table, twin)
	for name, journal := range map[string][][]byte{"waiting": waiting, "torn": torn} {
		next := NewTable(newRun(2, "eu", now), 1, true)
		testbed.Must(t, next.Restore(journal))
		testbed.Must(t, next.Restore(journal))
		for next.End(); !next.Stats().Done; {
			carry(t, now, next, twin)
		}
		expect(t, name, ofRule("api", twin.ByBucket()), 405)
		expect(t, name+": the restored total", next.books[1].days[dayOf(now)]["api:UTC:user:ann"].Used, 5)
	}
}

func TestClaimFormatsArePinned(t *testing.T) {
	const (
		run     = `"run":{"boot":7,"name":"a","region":"eu","started_ms":1800000000000}`
		account = `"key":"api:UTC:user:ann","day":20833`
		waiting = `{"version":1,` + run + `,"claims":[{"number":1,"id":"AQIDBAUGBwgJCgsMDQ4PEA==","at_ms":1800000000000,"provisional":true,"charges":[{` + account + `,"cost":9}]}]}`
		charges = `[{"key":"api:UTC:user:ann","cost":9}]`
		claims  = `{"first":1,"ids":"AQIDBAUGBwgJCgsMDQ4PEAECAwQFBgcICQoLDA0ODxA=","at_ms":[1800000000000,1800000000000],"rule":[0,0],"rules":["api"],"provisional":{"0":` + charges + `}}`
	)
	r, now, id := newRig(t), time.UnixMilli(1_800_000_000_000), bucket.ID{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}
	table := NewTable(newRun(7, "eu", now), 9, true)
	table.AddOnce(now, id, tally("api:UTC:user:ann", 9), true)
	expect(t, "record", string(journalOf(table)[0]), waiting)
	table.AddOnce(now, id, tally("api:UTC:user:ann", 5), false)
	data := table.Flush(now)[0]
	expect(t, "batch", string(data), `{"version":1,"sender":7,`+run+`,"seq":1,"acked":0,"epoch":0,"through_ms":1799999997000,"claims":`+claims+`}`)
	answer := r.deliver(data)
	expect(t, "ack", string(answer), `{"version":1,"boot":7,"seq":1,"epoch":0,"verdicts":"ww","refunds":{"1":`+charges+`}}`)
	expect(t, "shelf", r.store.client.HGetAll(t.Context(), "quotasync:{usage}:v1:ids:1500000:258:eu").Val(), map[string]string{
		string(id[4:]): "\x01\xa3\x18\x5c\x50\x00\x53\x84\x54\x13\x00\x00\x00\x01" + "\x01\xa3\x18\x5c\x50\x00\x53\x84\x54\x14\x00\x00\x25\x00" + charges,
	})
	r.must(table.Hear(now, answer))
	table.Changes(func(records [][]byte) {
		expect(t, "judged", string(records[0]), `{"version":1,`+run+`,"totals":[{`+account+`,"used":14,"refunded":9,"judged":2}],"judged":2}`)
	})
	for _, malformed := range []string{`{"at_ms":[1],"rule":[0],"rules":["a"]}`, strings.Replace(claims, "[0,0]", "[0,1]", 1), strings.Replace(claims, "[18", "[-18", 1)} {
		if _, err := readBatch([]byte(`{"version":1,` + run + `,"claims":` + malformed + `}`)); err == nil {
			t.Errorf("%s was read", malformed)
		}
	}
}

func BenchmarkAddOnce(b *testing.B) {
	now, tallies := time.Now(), tally("llm-tokens:UTC:tenant:42", 5)
	table := NewTable(newRun(1, "eu", now), 9, true)
	b.ReportAllocs()
	for i := 1; b.Loop(); i++ {
		if table.AddOnce(now, bucket.ID{byte(i)}, tallies, false); i%100_000 == 0 {
			b.StopTimer()
			for table.own.waiting() > bundleBytes/claimBytes {
				table.hearVerdicts(now, table.own, &ack{})
			}
			b.StartTimer()
		}
	}
}

// ofRule adds up one rule's buckets.
func ofRule(rule string, byBucket map[string]bucket.Tokens) (sum bucket.Tokens) {
	for key, tokens := range byBucket {
		if bucket.RuleOfKey(key) == escape(rule) {
			sum += tokens
		}
	}
	return sum
}
