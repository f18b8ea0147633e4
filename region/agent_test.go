package region

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quotasync/quotasync/simulations/rigs/testbed"
	"github.com/quotasync/quotasync/sync/bus"
)

const checkAnn = `{"attributes": {"user": "ann"}}`

func TestEveryDoorSpendsFromOneBucket(t *testing.T) {
	set := parseRules(t, tenAnHour)
	a := startAgent(t, Config{Rules: set, Listen: "127.0.0.1:0", Name: "edge-1"})
	expectAdmitted(t, "ann", 8, 8, a)
	if status, reply := a.request("unix", a.SocketPath(), "/v1/check", checkAnn); status != http.StatusOK || !strings.Contains(reply, `"remaining":1,`) {
		t.Errorf("over the socket: %d %s", status, reply)
	}
	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		if status, reply := a.request("tcp", a.ListenAddr(), "/v1/check", checkAnn); status != want {
			t.Errorf("over TCP: %d %s, want %d", status, reply, want)
		}
	}
	expectAdmitted(t, "bob", 3, 3, a)
	if standing, ok := a.engine.Inspect(a.world.now(), append(set.Rules()[0].Policy.AppendKey(nil), ":bob"...)); !ok || standing.Remaining != 7 {
		t.Errorf("bob's standing is %+v, %v", standing, ok)
	}
	a.expectPage("/readyz", http.StatusOK)
	a.expectPage("/v1/status", http.StatusOK, `"ledger": "embedded"`, `"name": "edge-1"`, `"region": "local"`, `"keys": 2`, `"degraded": []`, set.Version())
	if members := a.Status().Members; len(members) != 1 || members[0].Name != "edge-1" || a.GossipAddr() != "" {
		t.Errorf("members %v, gossip at %q", members, a.GossipAddr())
	}
}

func TestWithoutRulesChecksAreErrors(t *testing.T) {
	a := startAgent(t, Config{})
	if status, reply := a.request("unix", a.SocketPath(), "/v1/check", checkAnn); status != http.StatusServiceUnavailable {
		t.Errorf("%d %s", status, reply)
	}
	a.expectPage("/readyz", http.StatusServiceUnavailable, "no rules")
	a.expectPage("/healthz", http.StatusOK)
	a.expectPage("/metrics", http.StatusOK, "quotasync_ready 0", `quotasync_rejected_requests_total{door="http"} 1`)
	a.Reload()
}

func TestAFailedStartNamesItsCauseAndHoldsNothing(t *testing.T) {
	first := startAgent(t, Config{Rules: parseRules(t, tenAnHour), StateDir: t.TempDir(), Gossip: "127.0.0.1:0"})
	good := Config{Socket: filepath.Join(testbed.TempDir(t), "sock"), StateDir: t.TempDir(), Admin: testbed.FreeAddr(t), Logger: first.log}
	for want, change := range map[string]func(*Config){
		`sock": already in use by another agent`: func(c *Config) { c.Socket = first.SocketPath() },
		"give each its own":                      func(c *Config) { c.StateDir = first.config.StateDir },
		"open the admin port":                    func(c *Config) { c.Admin = first.AdminAddr() },
		"open the TCP port":                      func(c *Config) { c.Listen = first.AdminAddr() },
		"open the peer port":                     func(c *Config) { c.Peer = first.AdminAddr() },
		"gossip address":                         func(c *Config) { c.Gossip = first.GossipAddr() },
		"missing.yaml":                           func(c *Config) { c.RulesPath = "missing.yaml" },
		"NATS URL 1":                             func(c *Config) { c.NATS = bus.At("nats://:x") },
		`prefix "a.b"`:                           func(c *Config) { c.Prefix = "a.b" },
		"bytes of UTF-8":                         func(c *Config) { c.Region = "\xff" },
	} {
		config := good
		change(&config)
		if _, err := Start(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
	}
	expectAdmitted(t, "ann", 10, 12, first)
	second, err := Start(good)
	if err == nil {
		err = second.Stop(t.Context())
	}
	if _, left := os.Stat(good.Socket); err != nil || left == nil {
		t.Errorf("a good start and stop gave %v, and the socket %v", err, left)
	}
}

func TestAnOptionalAdminPortMayBeTaken(t *testing.T) {
	first := startAgent(t, Config{})
	second := startAgent(t, Config{Rules: parseRules(t, tenAnHour), Admin: first.AdminAddr(), AdminOptional: true})
	expectAdmitted(t, "ann", 1, 1, second)
	if second.awaitLog("give --admin a free address"); second.AdminAddr() != "" {
		t.Errorf("admin port at %s", second.AdminAddr())
	}
}

func TestALoneAgentRestoresItsBucketsAfterACleanStop(t *testing.T) {
	config := Config{Rules: parseRules(t, tenAnHour), StateDir: t.TempDir()}
	for range 2 {
		a := startAgent(t, config)
		expectAdmitted(t, "ann", 2, 2, a)
		a.shutDown()
	}
	expectAdmitted(t, "ann", 6, 10, startAgent(t, config))
}

func TestACrashThatTearsTheJournalKeepsItsGoodPart(t *testing.T) {
	config := Config{Rules: parseRules(t, tenAnHour), StateDir: t.TempDir()}
	a := startAgent(t, config)
	a.check("ann", 4)
	var left []byte
	testbed.Eventually(t, "the usage to reach the journal", func() bool {
		left, _ = os.ReadFile(filepath.Join(config.StateDir, "usage.journal"))
		return strings.Contains(string(left), ":ann") && a.Status().Journal.Bytes == int64(len(left))
	})

	config.StateDir = t.TempDir()
	testbed.WriteFile(t, filepath.Join(config.StateDir, "usage.journal"), string(left)+"\x00\x00\x00\x50torn")
	next := startAgent(t, config)
	expectAdmitted(t, "ann", 6, 10, next)
	if next.awaitLog("using its good part"); !next.degradedBy("torn or corrupt") {
		t.Errorf("degraded: %q", next.Status().Degraded)
	}
}

func TestAReloadKeepsUsageAndARefusalKeepsTheRules(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	testbed.WriteFile(t, path, tenAnHour)
	a := startAgent(t, Config{RulesPath: path})
	expectAdmitted(t, "ann", 4, 4, a)

	testbed.WriteFile(t, path, "rules: [{name: per-user, limit: often}]")
	a.Reload()
	expectAdmitted(t, "ann", 6, 10, a)
	if got := a.Status().Rules.Error; !strings.Contains(got, "rules.yaml:1") || !a.degradedBy("refused") {
		t.Errorf("the rules' error is %q", got)
	}
	a.expectPage("/metrics", http.StatusOK, "quotasync_rules_stale 1", "quotasync_degraded 1")

	testbed.WriteFile(t, path, strings.Replace(tenAnHour, "10/h", "13/h", 1))
	a.Reload()
	expectAdmitted(t, "ann", 3, 10, a)
	a.expectPage("/metrics", http.StatusOK, "quotasync_rules_stale 0", "quotasync_rules_reloads_total 2", "quotasync_degraded 0")
}

func TestMissingAddressesFollowTheGivenOne(t *testing.T) {
	for _, c := range []struct {
		config Config
		peer   string
	}{
		{Config{Gossip: "10.0.0.1:7946"}, "10.0.0.1:0"},
		{Config{Gossip: "[::1]:7946"}, "[::1]:0"},
		{Config{Gossip: ":7946", Peer: ":7947"}, ":7947"},
		{Config{Join: []string{"localhost:7946", "agents.internal:7946"}}, ":0"},
		{Config{Join: []string{"localhost:7946", "127.0.0.1:7947"}}, "127.0.0.1:0"},
	} {
		if got := c.config.peerAddr(); got != c.peer {
			t.Errorf("%+v: peer address %q, want %q", c.config, got, c.peer)
		}
	}
	if got := (&Config{Peer: "127.0.0.1:7000"}).gossipAddr(); got != "127.0.0.1:7946" {
		t.Errorf("gossip address %q", got)
	}
}
