package region

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/simulations/rigs/testbed"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/ledger"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

const tenAnHour = "rules: [{name: per-user, by: [user], limit: 10/h}]\n"

func parseRules(t testing.TB, text string) *rules.Set {
	t.Helper()
	set, err := rules.Parse(rules.File{Name: "rules.yaml", Data: []byte(text)})
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// A testAgent is an agent with a client of its socket, and its log.
type testAgent struct {
	*Agent
	t      *testing.T
	client *redis.Client
	logged *testbed.Log
}

// startAgent gives config a socket and an admin port, and patience for a busy machine.
func startAgent(t *testing.T, config Config) *testAgent {
	t.Helper()
	a := &testAgent{t: t, logged: new(testbed.Log)}
	config.Socket, config.Logger = filepath.Join(testbed.TempDir(t), "sock"), slog.New(slog.NewTextHandler(a.logged, nil))
	if config.PeerTimeout = testbed.Patience; config.Admin == "" {
		config.Admin = "127.0.0.1:0"
	}
	var err error
	if a.Agent, err = Start(config); err != nil {
		t.Fatal(err)
	}
	a.client = redis.NewClient(&redis.Options{Network: "unix", Addr: a.SocketPath(), MaxRetries: -1, ReadTimeout: testbed.Patience})
	t.Cleanup(func() {
		if a.shutDown(); t.Failed() {
			t.Logf("log of %s:\n%s", a.self.Name, a.logged)
		}
	})
	return a
}

// GossipAddr returns the HOST:PORT that other agents can join, or "".
func (a *testAgent) GossipAddr() string {
	if a.gossip == nil {
		return ""
	}
	return a.gossip.Addr()
}

func (a *testAgent) shutDown() {
	a.client.Close()
	if err := a.Stop(context.Background()); err != nil {
		a.t.Error(err)
	}
}

// check asks over RESP for one user.
func (a *testAgent) check(user string, cost int) (allowed bool, remaining int64) {
	a.t.Helper()
	reply, err := a.client.Do(a.t.Context(), "QS.CHECK", cost, "user", user).Slice()
	if err != nil {
		a.t.Fatal(err)
	}
	return reply[0] == int64(1), reply[2].(int64)
}

// expectAdmitted sends a user's requests to the agents in turn.
func expectAdmitted(t *testing.T, user string, want, requests int, agents ...*testAgent) {
	t.Helper()
	got := 0
	for i := range requests {
		if allowed, _ := agents[i%len(agents)].check(user, 1); allowed {
			got++
		}
	}
	if got != want {
		t.Errorf("%d of %s's %d requests were admitted, want %d", got, user, requests, want)
	}
}

// request makes an HTTP request to an address of the agent's, with a body if it is a POST.
func (a *testAgent) request(network, addr, path, body string) (int, string) {
	a.t.Helper()
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial(network, addr) },
	}}
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, _ := http.NewRequest(method, "http://agent"+path, strings.NewReader(body))
	response, err := client.Do(request)
	if err != nil {
		a.t.Fatal(err)
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(reply)
}

func (a *testAgent) get(path string) (int, string) { return a.request("tcp", a.AdminAddr(), path, "") }

func (a *testAgent) expectPage(path string, status int, texts ...string) {
	a.t.Helper()
	got, page := a.get(path)
	if got != status {
		a.t.Errorf("%s: status %d, want %d", path, got, status)
	}
	for _, text := range texts {
		if !strings.Contains(page, text) {
			a.t.Errorf("%s lacks %q:\n%s", path, text, page)
		}
	}
}

func (a *testAgent) degradedBy(text string) bool {
	return slices.ContainsFunc(a.Status().Degraded, func(reason string) bool { return strings.Contains(reason, text) })
}

func (a *testAgent) awaitLedger(state uplink.State) {
	a.t.Helper()
	testbed.Eventually(a.t, "the ledger to be "+string(state), func() bool { return a.Status().Ledger == state })
}

func (a *testAgent) awaitLog(text string) {
	a.t.Helper()
	testbed.Eventually(a.t, "the log to say "+text, func() bool { return strings.Contains(a.logged.String(), text) })
}

func awaitMembers(t *testing.T, agents ...*testAgent) {
	t.Helper()
	testbed.Eventually(t, "the agents to see each other", func() bool {
		return !slices.ContainsFunc(agents, func(a *testAgent) bool { return len(a.Status().Members) != len(agents) })
	})
}

func newStore() *ledger.Memory {
	return ledger.NewMemory(func() bucket.Micros { return bucket.Micros(time.Now().UnixMicro()) })
}

func startLedger(t *testing.T, nats *testbed.NATS, store ledger.Store) *ledger.Worker {
	t.Helper()
	worker, err := ledger.StartWorker(ledger.WorkerConfig{
		NATS: bus.At(nats.URL()), Prefix: wire.DefaultPrefix, Store: store, Reclaim: ledger.DefaultReclaim, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(worker.Close)
	testbed.Eventually(t, "the ledger to be ready", func() bool { return worker.Ready() == nil })
	return worker
}
