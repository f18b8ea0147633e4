// Package region assembles the agent: it gives the pure engine a clock, sockets and a disk.
//
//	agent, err := region.Start(region.Config{Socket: "/run/quotasync/quotasync.sock", RulesPath: "rules.yaml"})
//	defer agent.Stop(ctx)
package region

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/region/admission"
	"github.com/quotasync/quotasync/region/cluster/gossip"
	"github.com/quotasync/quotasync/region/cluster/takeover"
	"github.com/quotasync/quotasync/region/core/engine"
	"github.com/quotasync/quotasync/region/door"
	"github.com/quotasync/quotasync/region/door/doors"
	"github.com/quotasync/quotasync/region/door/httpdoor"
	"github.com/quotasync/quotasync/region/door/socket"
	"github.com/quotasync/quotasync/region/door/syslog"
	"github.com/quotasync/quotasync/region/observe/overview"
	"github.com/quotasync/quotasync/region/observe/page"
	"github.com/quotasync/quotasync/region/state/follow"
	"github.com/quotasync/quotasync/region/state/journal"
	"github.com/quotasync/quotasync/region/state/rulefile"
	"github.com/quotasync/quotasync/region/state/xds"
	"github.com/quotasync/quotasync/sync/admin"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/bans"
	"github.com/quotasync/quotasync/sync/hub/usage"
	"github.com/quotasync/quotasync/sync/keyring"
	"github.com/quotasync/quotasync/sync/legacy"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

// An Agent answers checks on its socket until it is stopped. It is safe for concurrent use.
type Agent struct {
	config  Config
	log     *slog.Logger
	self    engine.Member
	world   *world
	routes  *routes
	engine  *engine.Engine
	checker *door.Checker
	doors   *socket.Server
	metrics *doorMetrics
	rules   atomic.Pointer[rules.Set]

	filter      *admission.Filter
	board       *bans.Board
	uplink      *uplink.Client
	overview    *overview.Aggregator
	auditor     auditor
	keptRecords heldRecords

	// Each of these stays nil if the settings leave it out.
	keys     *keyring.Ring
	follower *rulefile.Follower
	xds      *xds.Client
	catalog  *follow.Follower
	// catalogLink is apart from the uplink's connection, so that a large pull holds up no reply.
	catalogLink *bus.Bus
	oldHub      *legacy.Agent
	journal     *journal.Journal
	usage       *usage.Table
	gossip      *gossip.Membership
	admin       *admin.Server
	// listeners are the socket and then the TCP port, if any.
	listeners []net.Listener
	socket    *socket.Listener
	tls       portTLS
	ports     map[takeover.File]*takeover.Port
	// syslog is nil without SyslogSocket, and stopSyslog until it is served.
	syslog     net.Conn
	stopSyslog func(context.Context)

	// control is where the next agent asks to take over, unless it could not be opened.
	control      *socket.Listener
	controlError error
	// predecessor is the agent that this one took over from, if any. successor is set before replaced is closed.
	predecessor *predecessor
	successor   *successor
	replaced    chan struct{}
	feed        changeFeed
	// succession waits for the predecessor to end and then, until endSuccession, for a successor.
	succession    sync.WaitGroup
	endSuccession context.CancelFunc

	// restoring waits until the table has all of the journal's buckets.
	restoring sync.WaitGroup

	// gossipRefusals counts what the pool turned away.
	gossipRefusals atomic.Int64
	// rulesLoaded and rulesRefusals count the sets that were put in force, and those that were not.
	rulesLoaded, rulesRefusals atomic.Int64

	serving atomic.Bool
	// departing is set from the moment that a stop leaves the gossip pool.
	departing atomic.Bool
	// endLoops ends the goroutines in loops.
	endLoops context.CancelFunc
	loops    sync.WaitGroup
	stopping sync.Once

	mu         sync.Mutex
	members    []gossip.Member
	outsiders  outsiders
	rulesError error
	// cutShortUntil has the rules whose quotas were not all fetched, and until when that matters.
	cutShortUntil map[string]time.Time
}

// Start returns an agent that is serving. It does not need NATS, the ledger or its peers to be up.
func Start(config Config) (*Agent, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	keys, err := keyring.Open(config.Keys, config.Logger)
	if err != nil {
		return nil, err
	}
	self := engine.Member{Name: config.Name, Region: config.Region, Boot: 1 + rand.Int64N(wire.MaxID)}
	a := &Agent{
		config: config, log: config.Logger, self: self, world: newWorld(), metrics: newDoorMetrics(), keys: keys,
		members: []gossip.Member{{Name: self.Name, Region: self.Region, Boot: uint64(self.Boot)}}, outsiders: outsiders{},
		ports: map[takeover.File]*takeover.Port{}, cutShortUntil: map[string]time.Time{}, replaced: make(chan struct{}), endSuccession: func() {},
	}
	a.routes = &routes{world: a.world, self: self.Boot}
	a.uplink = &uplink.Client{Now: a.ledgerTime}
	a.uplink.SetLeader(wire.Leader{Boot: self.Boot, Name: self.Name})
	a.engine = engine.New(a.world.now(), engine.Config{
		Self: self, Ledger: config.NATS.Given(), MaxKeys: config.MaxKeys, Journal: config.StateDir != "", HasNews: a.uplink.HasNews,
		BillExpired:   a.billExpired,
		FlushInterval: bucket.MicrosOf(config.FlushInterval), PeerTimeout: bucket.MicrosOf(config.PeerTimeout),
		Outage: uplink.Thresholds{
			After:     bucket.MicrosOf(config.OutageAfter),
			ErrorRate: bucket.Share(math.Ceil(config.OutageErrorRate * float64(bucket.Whole))),
		},
	}, a.routes)
	a.setHostTime()
	a.openAdmission()
	observers := []door.Observer{a.openWatch()}
	if config.Audit.Mode != "" {
		observers = append(observers, &a.auditor)
	}
	a.checker = door.NewChecker(a.rules.Load, settler{a.filter, a}, a.metrics, observers...)
	a.doors = doors.New(a.checker, doors.Options{
		Routes: map[string]httpdoor.Route{ExplainPath: a.serveExplain},
	})

	var ctx context.Context
	ctx, a.endLoops = context.WithCancel(context.Background())
	// The state folder is locked before the rules are saved in it. All that can fail locally
	// comes before gossip, since peers hand their buckets to whoever joins, and before a take-over's cutover.
	for _, step := range []func(context.Context) error{
		a.followCertificates, a.meetPredecessor, a.lockState, a.loadRules, a.listen, a.openSyslog, a.openAdmin, a.restore, a.runTasks, a.joinRegion, a.followLedger, a.dialLedger, a.awaitCatalog,
		a.runWatch, a.runAudit, a.takeOver, a.serve, a.joinInPlace, a.announce,
	} {
		if err := step(ctx); err != nil {
			a.stop(context.Background())
			return nil, err
		}
	}
	return a, nil
}

func (a *Agent) lockState(context.Context) (err error) {
	if a.config.StateDir == "" {
		return nil
	}
	if folder := a.predecessor.take(takeover.StateFolder); folder != nil {
		a.journal = journal.Inherit(a.config.StateDir, folder, a.log)
		if a.journal != nil {
			a.predecessor.sharesState = true
			return nil
		}
		folder.Close()
	}
	a.journal, err = journal.Open(a.config.StateDir, a.log)
	return err
}

func (a *Agent) openAdmin(context.Context) (err error) {
	if a.config.Admin == "" {
		return nil
	}
	port, err := a.openPort(takeover.AdminPort, a.config.Admin)
	if err != nil {
		err = fmt.Errorf("open the admin port: %w", err)
	} else {
		a.admin = admin.Serve(port, admin.Config{
			Registry: a.newRegistry(), Ready: a.ready, Status: admin.JSON(a.Status), Routes: page.Routes(a, nil), Logger: a.log,
		})
	}
	if err != nil && a.config.AdminOptional {
		a.log.Warn("running without health checks, metrics and status; give --admin a free address", "error", err)
		return nil
	}
	return err
}

func (a *Agent) runTasks(ctx context.Context) error {
	for task := range engine.Tasks {
		a.loops.Go(func() { a.world.alarms[task].ring(ctx, func() { a.engine.Run(a.world.now(), task) }) })
	}
	a.loops.Go(func() { a.runChores(ctx) })
	return nil
}

func (a *Agent) setHostTime() {
	a.engine.SetHostTime(a.world.now(), bucket.Micros(time.Now().UnixMicro()))
}

func (a *Agent) followJournal() {
	if a.journal != nil {
		a.journal.Follow(journal.Source{
			Changes: a.journalChanges,
			All:     func(emit func([]wire.JournalEntry)) { a.engine.JournalAll(a.world.now(), emit) },
			Partial: a.engine.Restoring,
			Records: a.usageRecords(),
		})
	}
}

func (a *Agent) serve(context.Context) error {
	a.serving.Store(true)
	for _, port := range a.ports {
		port.Start()
	}
	if a.syslog != nil {
		a.stopSyslog = syslog.Serve(a.syslog, a.checker)
	}
	for _, listener := range a.listeners {
		a.loops.Go(func() {
			if err := a.doors.Serve(a.tls.wrap(listener)); err != nil && a.serving.Swap(false) {
				a.log.Error("no longer accepting connections", "address", listener.Addr().String(), "error", err)
			}
		})
	}
	return nil
}

// announce ends the start. The journal, and any further take-over, wait for the predecessor to end.
func (a *Agent) announce(ctx context.Context) error {
	ctx, a.endSuccession = context.WithCancel(ctx)
	a.succession.Go(func() {
		if a.predecessor != nil {
			a.finishTakeOver(a.predecessor)
		}
		a.followJournal()
		a.awaitSuccessor(ctx)
	})
	a.log.Info("agent ready", "region", a.self.Region, "name", a.self.Name, "socket", a.config.Socket,
		"listen", a.ListenAddr(), "admin", a.AdminAddr(), "ledger", ledgerState(a.stats()))
	return nil
}

func (a *Agent) stats() engine.Stats { return a.engine.Stats(a.world.now()) }

// SocketPath returns the path of the Unix socket.
func (a *Agent) SocketPath() string { return a.config.Socket }

// ListenAddr returns the HOST:PORT that serves checks over TCP, or "".
func (a *Agent) ListenAddr() string {
	if len(a.listeners) < 2 {
		return ""
	}
	return a.listeners[1].Addr().String()
}

// AdminAddr returns the HOST:PORT of the admin port, or "".
func (a *Agent) AdminAddr() string {
	if a.admin == nil {
		return ""
	}
	return a.admin.Addr()
}
