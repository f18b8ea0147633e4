package overview

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

// A network delivers each message at once, and has a clock that moves when told.
type network struct {
	t        *testing.T
	set      *rules.Set
	now      atomic.Int64
	nodes    []*node
	handlers map[string][]func([]byte)
	sent     atomic.Int64
}

type node struct {
	*Aggregator
	Agent
	cut      bool
	cutAt    int64
	holds    string
	recorder *Recorder
}

func newNetwork(t *testing.T, regions ...string) *network {
	set, err := rules.Parse(rules.File{Name: "rules.yaml", Data: []byte("regions: {us: 3, eu: 1}\nrules: [{name: user, by: [user], limit: 5/s}]")})
	if err != nil {
		t.Fatal(err)
	}
	n := &network{t: t, set: set, handlers: map[string][]func([]byte){}}
	n.now.Store(epoch)
	for _, region := range regions {
		n.add(region, NewRecorder())
	}
	return n
}

func (n *network) add(region string, recorder *Recorder) {
	a := &node{recorder: recorder, Agent: Agent{Region: region, Name: fmt.Sprint(region, len(n.nodes)), Rules: "v1", UptimeSeconds: 1000}}
	a.Aggregator = NewAggregator(Config{
		Prefix: wire.DefaultPrefix, Boot: int64(1 + len(n.nodes)), Recorder: recorder, Wait: time.Nanosecond,
		Now:     func() time.Time { return time.Unix(n.now.Load(), 0) },
		Self:    func() Self { return n.selfOf(a) },
		Inspect: func(key string) (BucketState, bool) { return BucketState{Key: key, Region: region}, key == a.holds },
		Shares:  func() map[string]wire.Shares { return nil },
		Publish: func(subject string, data []byte) error {
			n.sent.Add(1)
			for _, handle := range n.handlers[subject] {
				if !a.cut {
					handle(data)
				}
			}
			return nil
		},
	})
	for _, s := range a.Subscriptions() {
		n.handlers[s.Subject] = append(n.handlers[s.Subject], func(data []byte) {
			if a.cut {
				return
			}
			if err := s.Hear(data); err != nil {
				n.t.Error(err)
			}
		})
	}
	n.nodes = append(n.nodes, a)
}

func (n *network) selfOf(a *node) Self {
	self := Self{Agent: a.Agent, Set: n.set}
	if self.Ledger = uplink.Connected; a.cut {
		self.Ledger = uplink.Unreachable
	}
	for _, other := range n.nodes[:min(len(n.nodes), 2)] {
		heard := n.now.Load()
		if other.cut {
			heard = other.cutAt
		}
		self.Regions = append(self.Regions, wire.Region{Name: other.Region, HeardAt: bucket.Micros(heard) * bucket.Second})
	}
	return self
}

// pass runs each before every second ends.
func (n *network) pass(seconds int, each func()) {
	for range seconds {
		each()
		n.now.Add(1)
		for _, a := range n.nodes {
			a.Tick()
		}
	}
}

func sum(values []int64) (total int64) {
	for _, value := range values {
		total += value
	}
	return total
}

func expectProblem(t *testing.T, v View, text string) {
	t.Helper()
	if !slices.ContainsFunc(v.Problems, func(p Problem) bool { return strings.Contains(p.Text, text) }) {
		t.Errorf("no problem says %q: %v", text, v.Problems)
	}
}

func TestAViewMergesTheRegionsAndTheirPast(t *testing.T) {
	n := newNetwork(t, "us", "eu")
	us, eu := n.nodes[0], n.nodes[1]
	traffic := func() {
		repeat(us.recorder, 30, allowed("user:t1000:ann"))
		repeat(eu.recorder, 10, allowed("user:t1000:ann"))
		repeat(us.recorder, 7, denied("user:t1000:only%20here"))
		repeat(us.recorder, 5, denied("user:t1000:%1B[2J"))
		repeat(eu.recorder, 5, denied("user:t1000:%1B[2J"))
	}
	n.pass(20, traffic)
	if n.sent.Load() != 0 {
		t.Errorf("%d messages were sent while nobody looked", n.sent.Load())
	}
	v := us.View(t.Context(), "user")
	if v.Scope != ScopeFleet || v.Rates != (Rates{57, 40, 17, 0}) || sum(v.Series.Offered) != 20*57 || len(v.Problems) > 0 {
		t.Errorf("the view is %+v", v)
	}
	if r := v.Regions[1]; r.Name != "us" || r.Share != 0.75 || r.Weight != 0.75 || r.State != RegionOK {
		t.Errorf("the region is %+v", r)
	}
	want := "[{user:t1000:%1B[2J user [{user %1B[2J}] 200 200 limit map[eu:100 us:100]} " +
		"{user:t1000:only%20here user [{user only here}] 140 140 limit map[us:140]}]"
	if got := fmt.Sprint(v.MostDenied); got != want || v.Busiest[0].Offered != 800 {
		t.Errorf("the most denied are %s, want %s; the busiest are %v", got, want, v.Busiest)
	}

	n.pass(5, traffic)
	n.pass(1, func() {})
	if got := sum(us.View(t.Context(), "").Series.Offered); got != 25*57 {
		t.Errorf("after more reports, which overlap, %d were offered, want %d", got, 25*57)
	}
	n.pass(int(watchFor.Seconds()), func() {})
	before := n.sent.Load()
	if n.pass(5, traffic); n.sent.Load() != before {
		t.Error("it goes on asking after the last look")
	}
}

func TestACutRegionShowsAsCutAndItsGapFillsAfterwards(t *testing.T) {
	n := newNetwork(t, "us", "eu")
	us, eu := n.nodes[0], n.nodes[1]
	watch := func() {
		eu.recorder.Saw(allowed("user:t1000:ann"))
		us.View(t.Context(), "")
	}
	n.pass(5, watch)
	eu.cut, eu.cutAt = true, n.now.Load()
	n.pass(30, watch)
	v := us.View(t.Context(), "")
	if expectProblem(t, v, "Region eu is cut off or down: the ledger has not heard it for 30s"); v.Regions[0].State != RegionCut || !v.Agents[0].Silent {
		t.Errorf("from outside, the view is %+v", v)
	}
	v = eu.View(t.Context(), "")
	if expectProblem(t, v, "cannot reach the ledger"); v.Scope != ScopeAgent || len(v.Regions) != 1 || v.Regions[0].State != RegionCut || v.Rates.Allowed != 1 {
		t.Errorf("from inside, the view is %+v", v)
	}
	eu.cut = false
	n.pass(2, func() {})
	if v = us.View(t.Context(), ""); len(v.Problems) > 0 || sum(v.Series.Allowed) != 35 {
		t.Errorf("once healed, the view is %+v", v)
	}
}

func TestOddAgentsAreProblems(t *testing.T) {
	n := newNetwork(t, "us", "eu", "us", "us")
	n.nodes[2].Rules, n.nodes[1].Degraded = "v0", []string{"the table of keys is full"}
	n.nodes[0].View(t.Context(), "")
	n.nodes[3].cut = true
	n.pass(5, func() {})
	v := n.nodes[0].View(t.Context(), "")
	for _, text := range []string{"different rules: v1 at 2, v0 at 1", "At eu1: the table of keys is full", "No answer from us3"} {
		expectProblem(t, v, text)
	}
}

func TestAThousandAgentsThatAreAllWatchedSendLinearlyMuch(t *testing.T) {
	const agents, seconds = 1000, 5
	n, recorder := newNetwork(t), &Recorder{} // one without lanes is small and quick
	for i := range agents {
		n.add([]string{"us", "eu"}[i%2], recorder)
	}
	var v View
	for _, a := range n.nodes {
		v = a.View(t.Context(), "")
	}
	expectProblem(t, v, "8 others are being watched")
	before := n.sent.Load()
	n.pass(seconds, func() {})
	if sent, most := n.sent.Load()-before, int64(maxWatchers*(1+seconds*agentsPerSecond)); sent == 0 || sent > most {
		t.Errorf("%d messages in %d s, want at most %d", sent, seconds, most)
	}
	if v = n.nodes[0].View(t.Context(), ""); len(v.Agents) != viewAgents || v.MoreAgents != agents-viewAgents || len(v.Problems) > 0 {
		t.Errorf("%d agents and %d more, with the problems %v", len(v.Agents), v.MoreAgents, v.Problems)
	}
}

func TestAFleetOfAnySizeSendsAViewerAsManyReports(t *testing.T) {
	const seconds = 30
	for agents, oneIn := range map[int]int{2500: 2, 10_000: 8} {
		n, recorder := newNetwork(t), &Recorder{}
		for i := range agents {
			n.add([]string{"us", "eu", "ap"}[i%3], recorder)
		}
		viewer := n.nodes[agents-1] // its own report comes last
		var v View
		look := func() { v = viewer.View(t.Context(), "") }
		look()
		before := n.sent.Load()
		n.pass(seconds, look)
		if sent, most := n.sent.Load()-before, int64(seconds*agentsPerSecond); sent == 0 || sent > most {
			t.Errorf("%d agents sent %d messages in %d s, want at most %d", agents, sent, seconds, most)
		}
		expectProblem(t, v, fmt.Sprintf("Only one agent in %d is counted", oneIn))
		if v.Scope != ScopeFleet || len(v.Agents)+v.MoreAgents != agents/oneIn || len(v.Problems) != 1 {
			t.Errorf("of %d agents, the %s view has %d, with the problems %v", agents, v.Scope, len(v.Agents)+v.MoreAgents, v.Problems)
		}
	}
}

func TestASubsetIgnoresOthersAndWidensWhenTheFleetShrinks(t *testing.T) {
	f, now := newFleet(1), time.Unix(epoch, 0)
	for range 2 { // as agents of an older release do, all answer
		for boot := range int64(10_000) {
			f.hear(now, &report{Boot: boot})
		}
		if f.forget(now); f.subset.oneIn != 8 || len(f.agents) != 1250 {
			t.Fatalf("%d agents are merged, one in %d", len(f.agents), f.subset.oneIn)
		}
	}
	for range 3 {
		f.forget(now.Add(2 * forgetAfter))
	}
	if f.subset.oneIn != 1 {
		t.Errorf("one in %d of no agents is asked", f.subset.oneIn)
	}
}

func TestALookUpHearsFromEachHolderOnce(t *testing.T) {
	n := newNetwork(t, "us", "eu", "ap")
	n.nodes[0].holds, n.nodes[1].holds = "k", "k"
	want := []BucketState{{Key: "k", Region: "eu"}, {Key: "k", Region: "us"}}
	if got := n.nodes[0].BucketStates(t.Context(), []string{"k", "other"}); !slices.Equal(got, want) || n.sent.Load() != 3 {
		t.Errorf("got %v in %d messages", got, n.sent.Load())
	}
}

func TestALongReportKeepsItsTotalsAndItsLatestRules(t *testing.T) {
	r := new(report)
	for at := range int64(100) {
		r.Seconds = append(r.Seconds, second{at, map[string]Counts{allRules: {Offered: 1}, strings.Repeat("r", 200): {Offered: 1}}})
	}
	if data := encodeWithin(answer{Report: r}, 10_000); len(data) > 10_000 || r.Seconds[0].Rules[allRules].Offered != 1 || len(r.Seconds[99].Rules) != 2 {
		t.Errorf("%d bytes: %s", len(data), data)
	}
}

func TestVersionOneIsStillReadAndOthersAreRefused(t *testing.T) {
	data, err := os.ReadFile("testdata/messages-v1.txt")
	if err != nil {
		t.Fatal(err)
	}
	lines := bytes.Split(data, []byte("\n"))
	var asked ask
	var heard answer
	if err := wire.DecodeJSON(lines[0], &asked, &asked.Version, messageVersion); err != nil || !bytes.Equal(wire.EncodeJSON(asked), lines[0]) {
		t.Errorf("read %+v: %v", asked, err)
	}
	if err := wire.DecodeJSON(lines[1], &heard, &heard.Version, messageVersion); err != nil || !bytes.Equal(wire.EncodeJSON(heard), lines[1]) {
		t.Errorf("read %s: %v", wire.EncodeJSON(heard), err)
	}
	for _, bad := range []string{`{"version": 2}`, `{}`, `{`} {
		if newNetwork(t, "us").nodes[0].hearAsk([]byte(bad)) == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
}
