// Package hub assembles a ledger process: the services that answer agents and commands from Redis, and its admin port.
//
//	h, err := hub.Start(hub.Config{NATS: bus.At("nats://nats:4222"), Prefix: wire.DefaultPrefix, Redis: client})
//	defer h.Close()
//	err = h.WaitReady(ctx)
package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/admin"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/catalog"
	"github.com/quotasync/quotasync/sync/hub/events"
	"github.com/quotasync/quotasync/sync/hub/ledger"
	"github.com/quotasync/quotasync/sync/hub/natsserver"
	"github.com/quotasync/quotasync/sync/hub/quotas"
	"github.com/quotasync/quotasync/sync/hub/room"
	"github.com/quotasync/quotasync/sync/keyring"
	"github.com/quotasync/quotasync/sync/legacy"
	"github.com/quotasync/quotasync/sync/secret"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// lanes requests of each kind are at Redis at once, each for at most storeTimeout.
	lanes        = 8
	storeTimeout = 3 * time.Second
	// patience is the longest that any sender waits for an answer.
	patience = 20 * time.Second
)

// Config describes a hub. docs/reference/commands.md has the flags that fill it.
type Config struct {
	// Version is the release, for the status.
	Version string

	// NATS leads to servers elsewhere. OwnNATS, if set, is one that the hub runs and uses in their place.
	NATS    bus.Endpoint
	OwnNATS *natsserver.Config
	Prefix  wire.Prefix

	// Redis stays the caller's to close. RedisName stands for it in the log, so it must hold no password.
	Redis     redis.UniversalClient
	RedisName string
	// AcceptedRisks are those of [ledger.RiskKinds] that raise no alert.
	AcceptedRisks []string
	// RedisMaxMemory, unless 0, is the bytes that each primary is kept within if its maxmemory is higher or not set.
	RedisMaxMemory int64
	// RedisWait is how many replicas must have a strict grant, usage or a change before it is acknowledged.
	// Unless it is 0, Redis must not have been used yet.
	RedisWait int

	// SealKeys, if given, mark the rules and plans that agents may put back after Redis loses them.
	SealKeys secret.Source
	// ReclaimAfter is how long a silent region's share stays set aside.
	ReclaimAfter time.Duration

	// Webhook, unless nil, delivers events.
	Webhook *events.Webhook

	// Admin is the HOST:PORT of the admin port, or empty for none. If AdminOptional is set
	// and the address is taken, the hub warns and runs without it.
	Admin         string
	AdminOptional bool

	// Logger defaults to slog's.
	Logger *slog.Logger
}

// A Hub serves until it is closed.
type Hub struct {
	config    Config
	registry  *prometheus.Registry
	risks     *ledger.RiskWatch
	replicas  *ledger.Replicas
	room      *room.Keeper
	worker    *ledger.Worker
	services  *Services
	quotas    *quotas.Server
	requests  atomic.Pointer[bus.Bus]
	local     bus.Local
	adminAddr string
	// ctx ends as the hub closes.
	ctx context.Context
	// closers undo the start, last first.
	closers []func()
}

// Start returns without waiting for NATS or Redis, and reconnects to both for ever.
func Start(config Config) (*Hub, error) {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	h := &Hub{config: config, registry: admin.NewRegistry()}
	h.replicas = ledger.NewReplicas(config.Redis, config.Prefix, config.RedisWait)
	var stop context.CancelFunc
	h.ctx, stop = context.WithCancel(context.Background())
	h.closers = append(h.closers, stop)
	for _, step := range []func() error{h.startNATS, h.startServices, h.startWorker, h.startWebhook, h.startAdmin} {
		if err := step(); err != nil {
			h.Close()
			return nil, err
		}
	}
	config.Logger.Info("ledger started", "prefix", config.Prefix, "redis", config.RedisName, "admin", cmp.Or(h.adminAddr, "none"))
	return h, nil
}

// startNATS completes the endpoint that the later steps connect to.
func (h *Hub) startNATS() error {
	c := &h.config
	if c.OwnNATS != nil {
		own := *c.OwnNATS
		own.Prefix, own.Logger = c.Prefix, c.Logger
		server, err := natsserver.Start(own)
		if err != nil {
			return err
		}
		h.closers = append(h.closers, server.Close)
		c.NATS = server.Endpoint()
	}
	// The services share these, so that they count refusals together and stand by together.
	c.NATS.Tally, c.NATS.Duty = new(bus.Tally), new(bus.Duty)
	c.NATS.Duty.Set(errors.New("still starting"))
	return nil
}

// startServices answers commands, and agents' requests, on a connection apart from that of batches.
func (h *Hub) startServices() error {
	c := h.config
	keys, err := keyring.Open(c.SealKeys, c.Logger)
	if err != nil {
		return err
	}
	h.registry.MustRegister(keys)
	go keys.Watch(h.ctx)

	old := legacy.Hub{Prefix: c.Prefix, Redis: c.Redis}
	h.services = NewServices(catalog.ServiceConfig{
		Prefix: c.Prefix, Redis: c.Redis, SealKeys: keys, Logger: c.Logger, Others: old.Roster, Publish: h.publish,
	})
	s := h.services
	go s.Usage.KeepUp(h.ctx, c.Logger)
	h.quotas = quotas.Start(c.Redis, c.Prefix, h.publish, c.Logger)
	h.closers = append(h.closers, h.quotas.Close)

	// Each queue group has a pool of its own, so that neither a slow service nor a fleet's requests hold up a command.
	var subscriptions []bus.Subscription
	var closePools []func()
	serve := func(group string, routes ...bus.Routes) {
		pool := bus.NewPool(bus.PoolConfig{Lanes: lanes, Patience: patience, Timeout: storeTimeout, Tally: c.NATS.Tally, Logger: c.Logger})
		closePools = append(closePools, pool.Close)
		for _, some := range routes {
			subscriptions = append(subscriptions, pool.Serve(c.Prefix, group, some)...)
			h.local.Add(pool, some)
		}
	}
	serve(wire.Bans.String(), h.replicas.Routes(s.Bans.Commands()), old.Topic(wire.Bans, s.Bans.ServePoll))
	serve(wire.Usage.String(), h.replicas.Routes(s.Usage.Commands()), old.Topic(wire.Usage, h.replicas.Handler(s.Usage.ServeBatch)))
	serve("catalog", h.quotas.Beside(h.replicas.Routes(s.Catalog.Commands())), h.replicas.Routes(h.quotas.Commands()))
	serve("events", h.replicas.Routes(s.Events.Commands()))
	serve("catalog", h.quotas.Beside(old.Requests(s.Catalog)))
	link, err := bus.Open(bus.Config{NATS: c.NATS, Name: "quotasync services", Logger: c.Logger, Quiet: true, Subscriptions: subscriptions})
	h.requests.Store(link)
	err = h.keep(link, err)
	h.closers = append(h.closers, closePools...)
	return err
}

func (h *Hub) publish(subject string, data []byte) error {
	return h.requests.Load().Publish(subject, data)
}

// startWorker also starts the checks of Redis, which put every service on standby when it fails.
func (h *Hub) startWorker() (err error) {
	c := h.config
	metrics := ledger.NewMetrics(h.registry)
	store := ledger.NewRedis(c.Redis, c.Prefix, metrics.ObserveScript)
	h.risks = ledger.NewRiskWatch(c.Redis, c.RedisName, c.AcceptedRisks, h.registry, c.Logger)
	go store.WatchShards(h.ctx, c.Logger)
	go h.risks.Run(h.ctx)
	go h.replicas.Run(h.ctx)

	policy := h.services.Room
	h.room = room.NewKeeper(room.KeeperConfig{
		Policy: policy, Redis: c.Redis, Prefix: c.Prefix, MaxMemory: c.RedisMaxMemory, Rules: catalog.NewRuleNames(h.services.Catalog).List, Logger: c.Logger,
	})
	h.registry.MustRegister(h.room)
	go h.room.Run(h.ctx)

	fitness := ledger.NewFitness(store, c.NATS.Duty, c.Logger)
	fitness.Replicas = h.replicas
	topics := h.services.Topics()
	topics[wire.Usage] = h.replicas.Handler(topics[wire.Usage])
	started := make(chan struct{}) // a roll call may come before h.worker is set
	defer close(started)
	describe := func() json.RawMessage {
		<-started
		return wire.EncodeJSON(h.status())
	}
	h.worker, err = ledger.StartWorker(ledger.WorkerConfig{
		NATS: c.NATS, Prefix: c.Prefix, Reclaim: bucket.MicrosOf(c.ReclaimAfter), Metrics: metrics, Logger: c.Logger, Describe: describe,
		Store: events.NewDetector(h.appendEvents).Store(h.replicas.Store(store)), Lanes: h.replicas.Lanes(), Ping: h.room.Before(fitness.Check), Flaw: fitness.Flaw,
		Topics: topics, Catalog: h.services.Catalog.Mark, Refresh: append(h.services.Refresh(), h.services.Bans.Announcer(h.appendEvents)),
		HasRoom: policy.HasRoom, Watchers: []func(*ledger.Round, []ledger.Verdict){policy.Watch, h.quotas.Watch},
	})
	return h.keep(h.worker, err)
}

func (h *Hub) appendEvents(ctx context.Context, entries []events.Entry) error {
	return h.replicas.Confirm(ctx, func(ctx context.Context) error { return h.services.Events.Append(ctx, entries) })
}

func (h *Hub) startWebhook() error {
	h.registry.MustRegister(h.services.Events.Raised, h.config.Webhook)
	if h.config.Webhook != nil {
		ctx, stop := context.WithCancel(h.ctx)
		var running sync.WaitGroup
		running.Go(func() { h.config.Webhook.Run(ctx, h.services.Events) })
		h.closers = append(h.closers, running.Wait, stop)
	}
	return nil
}

func (h *Hub) startAdmin() error {
	c := h.config
	if c.Admin == "" {
		return nil
	}
	server, err := admin.Start(admin.Config{Addr: c.Admin, Registry: h.registry, Ready: h.worker.Ready, Status: admin.JSON(h.status), Logger: c.Logger})
	switch {
	case err == nil:
		h.adminAddr = server.Addr()
	case c.AdminOptional && errors.Is(err, syscall.EADDRINUSE):
		c.Logger.Warn("the default admin address is taken, so this ledger has no metrics or health checks; choose another with --admin", "admin", c.Admin)
		return nil
	}
	return h.keep(server, err)
}

// keep has Close stop a service, unless its start failed with err.
func (h *Hub) keep(service interface{ Close() }, err error) error {
	if err == nil {
		h.closers = append(h.closers, service.Close)
	}
	return err
}

// Status is a hub's /v1/status, and its answer to a roll call.
type Status struct {
	// Name is HOST/PID.
	Name    string `json:"name"`
	Version string `json:"version"`
	ledger.Status
	NATSRefusals   []bus.Refusal    `json:"nats_refusals,omitempty"`
	RedisPrimaries []ledger.Primary `json:"redis_primaries,omitempty"`
	RedisWait      int              `json:"redis_wait,omitempty"`
	// Sealing means that it has seal keys.
	Sealing bool           `json:"sealing"`
	Room    room.Status    `json:"room"`
	Webhook *events.Status `json:"webhook,omitempty"`
}

func (h *Hub) status() Status {
	c := &h.config
	host, _ := os.Hostname() // the process id alone is a name too
	status := Status{
		Name: fmt.Sprintf("%s/%d", host, os.Getpid()), Version: c.Version, Status: h.worker.Status(),
		NATSRefusals: c.NATS.Tally.Refusals(time.Now()), RedisPrimaries: h.risks.Primaries(), RedisWait: c.RedisWait, Sealing: c.SealKeys.Given(),
		Room: h.room.Status(), Webhook: c.Webhook.Status(),
	}
	if status.Webhook != nil {
		status.Degraded = append(status.Degraded, status.Webhook.Problems...)
	}
	status.RedisWarnings = h.risks.Risks()
	return status
}

// WaitReady returns nil once the hub has both NATS and Redis. If ctx ends first, it returns what is missing.
func (h *Hub) WaitReady(ctx context.Context) error {
	for {
		err := h.worker.Ready()
		if err == nil && !h.requests.Load().Connected() {
			err = bus.ErrDown
		}
		if err == nil || !bus.Pause(ctx, 20*time.Millisecond) {
			return err
		}
	}
}

// Close stops the services. Agents report again whatever was left unanswered.
func (h *Hub) Close() {
	for _, undo := range slices.Backward(h.closers) {
		undo()
	}
}
