package gossip

import (
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quotasync/quotasync/simulations/rigs/testbed"
)

var boots atomic.Uint64

func configFor(t *testing.T, name string, seeds ...string) Config {
	return Config{
		Self:   Member{Name: name, Region: "eu", Peer: ":7947", Boot: boots.Add(1)},
		Bind:   testbed.FreeAddr(t),
		Seeds:  seeds,
		Logger: slog.New(slog.DiscardHandler),
	}
}

func (n *network) start(t *testing.T, config Config, far bool) *Membership {
	t.Helper()
	pool, err := start(config, n.side(far))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Yield)
	return pool
}

func mustStart(t *testing.T, config Config) *Membership {
	t.Helper()
	pool, err := Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Yield)
	return pool
}

// waitForGroup waits until each of pools, which are in name order, lists exactly those.
func waitForGroup(t *testing.T, pools ...*Membership) {
	t.Helper()
	var want []Member
	for _, p := range pools {
		want = append(want, p.Self())
	}
	testbed.Eventually(t, fmt.Sprint("all to list ", want), func() bool {
		return !slices.ContainsFunc(pools, func(p *Membership) bool { return !slices.Equal(p.table.members(), want) })
	})
}

func TestChangesAreReportedAndALeaveIsHeard(t *testing.T) {
	t.Parallel()
	type change struct{ left, joined []Member }
	changes := make(chan change, 10)
	expect := func(left, joined []Member) {
		t.Helper()
		testbed.Eventually(t, "a report", func() bool { return len(changes) > 0 })
		if got := <-changes; !slices.Equal(got.left, left) || !slices.Equal(got.joined, joined) {
			t.Fatalf("got %v, want %v", got, change{left, joined})
		}
	}
	config := configFor(t, "b")
	config.Bind = "127.0.0.1:0"
	config.OnChange = func(left, joined []Member) { changes <- change{left, joined} }
	b := mustStart(t, config)
	if len(changes) != 1 || b.Self().Peer != "127.0.0.1:7947" {
		t.Fatalf("%v started with %d reports", b.Self(), len(changes))
	}
	expect(nil, []Member{b.Self()})
	a := mustStart(t, configFor(t, "a", strings.Replace(b.Addr(), "127.0.0.1", "localhost", 1)))
	expect(nil, []Member{a.Self()})
	a.Close()
	a.Close()
	expect([]Member{a.Self()}, nil)
}

func TestOwnSeedIsNoPeerAndALateSeedIsFound(t *testing.T) {
	t.Parallel()
	early, late := configFor(t, "a"), configFor(t, "b")
	early.Seeds = []string{early.Bind, late.Bind}
	a := mustStart(t, early)
	waitForGroup(t, a)
	waitForGroup(t, a, mustStart(t, late))
}

func TestSilentSeedsDoNotHoldUpTheStart(t *testing.T) {
	t.Parallel()
	var silent []string
	for range 20 { // tried in turn, they would take 40 s
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		silent = append(silent, listener.Addr().String())
	}
	began := time.Now()
	a := mustStart(t, configFor(t, "a"))
	waitForGroup(t, a, mustStart(t, configFor(t, "b", append(silent, a.Addr())...)))
	if took := time.Since(began); took > testbed.Patience {
		t.Errorf("starting took %v", took)
	}
}

func TestRestartedSeedIsFoundAgain(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*Membership){"crash": (*Membership).Yield, "leave": (*Membership).Close} {
		t.Run(name, func(t *testing.T) {
			config := configFor(t, "a")
			a := mustStart(t, config)
			b := mustStart(t, configFor(t, "b", a.Addr()))
			waitForGroup(t, a, b)
			stop(a)
			config.Self.Boot = boots.Add(1)
			restarted := time.Now()
			waitForGroup(t, mustStart(t, config), b)
			t.Logf("found after %v", time.Since(restarted))
		})
	}
}

func TestOnlyTheCrashedAreDroppedAcrossRegions(t *testing.T) {
	t.Parallel()
	for _, size := range []int{2, 20} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			wan := new(network)
			pools := []*Membership{wan.start(t, configFor(t, "00"), false)}
			for i := 1; i < size; i++ {
				pools = append(pools, wan.start(t, configFor(t, fmt.Sprintf("%02d", i), pools[0].Addr()), false))
			}
			wan.oneWay.Store(int64(100 * time.Millisecond))
			waitForGroup(t, pools...)
			victim, survivors := pools[size-1], pools[:size-1]
			victim.Yield() // with no goodbye, as in a crash
			crashed := time.Now()
			waitForGroup(t, survivors...)
			t.Logf("dropped by all after %v", time.Since(crashed))
			for _, p := range survivors {
				p.table.mu.Lock()
				if lost := p.table.lost; len(lost) != 1 || lost[0].addr != victim.addr {
					t.Errorf("%s has lost %v, want only %v", p.self.Name, lost, victim.addr)
				}
				p.table.mu.Unlock()
			}
		})
	}
}

func TestPartitionHealsEvenWithoutItsSeed(t *testing.T) {
	t.Parallel()
	wan := new(network)
	seed := wan.start(t, configFor(t, "seed"), false)
	a := wan.start(t, configFor(t, "a", seed.Addr()), false)
	b := wan.start(t, configFor(t, "b", seed.Addr()), false)
	c := wan.start(t, configFor(t, "c", seed.Addr()), true)
	waitForGroup(t, a, b, c, seed)
	seed.Close()
	wan.split.Store(true)
	waitForGroup(t, a, b)
	waitForGroup(t, c)
	wan.split.Store(false)
	waitForGroup(t, a, b, c)
}

func TestBadSettingsAreNamed(t *testing.T) {
	t.Parallel()
	taken := mustStart(t, configFor(t, "a")).Addr()
	for want, spoil := range map[string]func(*Config){
		`gossip address "7946": want HOST:PORT`: func(c *Config) { c.Bind = "7946" },
		"address already in use":                func(c *Config) { c.Bind = taken },
		`gossip seed "edge-1"`:                  func(c *Config) { c.Seeds = []string{"edge-1"} },
		`peer address ":0"`:                     func(c *Config) { c.Self.Peer = ":0" },
		"not a wildcard":                        func(c *Config) { c.Advertise = "0.0.0.0" },
		"too long for gossip":                   func(c *Config) { c.Self.Name = strings.Repeat("x", 500) },
	} {
		config := configFor(t, "b")
		spoil(&config)
		if _, err := Start(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
