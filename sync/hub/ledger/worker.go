package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// queueGroup makes NATS give each message to one worker.
	queueGroup = "ledger"
	// lanes is how many batches are at the store at once, and as many messages of each topic.
	lanes = 16
	// maxQueuedFor is when a waiting batch is dropped: any lease that it won would be over.
	maxQueuedFor = time.Duration(wire.LeaseTTL) * time.Microsecond
	// storeTimeout bounds one batch's time at the store.
	storeTimeout = 2 * time.Second
)

// WorkerConfig describes a worker.
type WorkerConfig struct {
	NATS   bus.Endpoint
	Prefix wire.Prefix
	Store  Store
	// Ping checks the store every so often. Left nil, the store counts as well until it fails.
	Ping func(context.Context) error
	// Flaw, if set, returns what fails in a store that passes Ping.
	Flaw func() error
	// Describe, if set, returns the status with which the worker answers a roll call.
	Describe func() json.RawMessage
	// Topics serve the parts of batches. Those for a nil one are dropped.
	Topics [wire.Topics]bus.Handler
	// These are the Ledger's.
	Catalog  func() *wire.CatalogMark
	HasRoom  func(*wire.Report) bool
	Watchers []func(*Round, []Verdict)
	// Refresh are called at each pulse, to read once what all agents will be told.
	Refresh []func(context.Context)
	// Lanes, unless 0, replaces the default.
	Lanes int
	// Reclaim is how long a silent region's share stays set aside.
	Reclaim bucket.Micros
	// Metrics and Logger may be nil.
	Metrics *Metrics
	Logger  *slog.Logger
}

// A Worker answers agents' batches, and operators' commands, from NATS.
type Worker struct {
	prefix  wire.Prefix
	bus     *bus.Bus
	store   *watchedStore
	ledger  *Ledger
	metrics *Metrics
	tally   *bus.Tally
	duty    *bus.Duty
	flaw    func() error
	logger  *slog.Logger

	// Each topic has a pool of its own, so that a slow one holds up no grant.
	batches *bus.Pool
	parts   [wire.Topics]*bus.Pool
	topics  [wire.Topics]bus.Handler
	// Only answerIdle takes from idle.
	idle chan idleBatch
	// opened is closed once bus is set.
	opened chan struct{}

	malformed, unknownVersion, overloaded, stale, trimmed, unsent *fault
	storeErrors                                                   prometheus.Counter
	unsettled                                                     bus.Episode

	stop    context.CancelFunc
	running sync.WaitGroup
}

// StartWorker returns at once, whether or not NATS and the store are up. It fails only for a malformed URL.
func StartWorker(config WorkerConfig) (*Worker, error) {
	w := &Worker{
		prefix: config.Prefix, metrics: config.Metrics, logger: cmp.Or(config.Logger, slog.Default()),
		tally: config.NATS.Tally, duty: config.NATS.Duty, flaw: config.Flaw, topics: config.Topics,
		idle: make(chan idleBatch, maxIdle), opened: make(chan struct{}),
	}
	if w.flaw == nil {
		w.flaw = func() error { return nil }
	}
	if w.metrics == nil {
		w.metrics = NewMetrics(nil)
	}
	w.store = &watchedStore{Store: config.Store, logger: w.logger}
	w.ledger = New(w.store, config.Reclaim)
	w.ledger.Catalog, w.ledger.HasRoom, w.ledger.Watchers = config.Catalog, config.HasRoom, append(slices.Clip(config.Watchers), w.countReports)
	w.ledger.SwapFailed = func() { w.storeErrors.Inc() }
	w.nameFaults()
	w.batches = w.newPool(config.Lanes)
	for topic := range w.parts {
		w.parts[topic] = w.newPool(config.Lanes)
	}

	routes := bus.Routes{w.prefix.Flush(): w.serveBatch, w.prefix.Admin(drainCommand): w.serveDrain}
	subscriptions := append(w.batches.Serve(w.prefix, queueGroup, routes), config.NATS.Explainer(w.prefix, config.Describe, w.logger))
	var err error
	w.bus, err = bus.Open(bus.Config{NATS: config.NATS, Name: "quotasync ledger", Logger: w.logger, Subscriptions: subscriptions})
	close(w.opened)
	if err != nil {
		w.closePools()
		return nil, err
	}
	var ctx context.Context
	ctx, w.stop = context.WithCancel(context.Background())
	if config.Ping != nil {
		w.store.err = errNotAsked
		w.running.Go(func() { w.store.probe(ctx, config.Ping) })
	}
	for _, step := range append(config.Refresh, w.answerIdle, w.retire) {
		w.running.Go(func() { w.everyPulse(ctx, step) })
	}
	w.metrics.watch(w)
	return w, nil
}

func (w *Worker) newPool(size int) *bus.Pool {
	return bus.NewPool(bus.PoolConfig{
		Lanes: cmp.Or(size, lanes), Patience: maxQueuedFor, Timeout: storeTimeout, Tally: w.tally, Logger: w.logger,
		OnFull: func() { w.overloaded.note() }, OnStale: func() { w.stale.note() },
	})
}

func (w *Worker) nameFaults() {
	named := func(cause, message string) *fault {
		return &fault{count: w.metrics.errors.WithLabelValues(cause), logger: w.logger, message: message}
	}
	w.malformed = named("malformed", "ignoring a message that cannot be read")
	w.unknownVersion = named("version", "ignoring a message from a release that this ledger does not know; upgrade ledgers before agents")
	w.overloaded = named("overload", "dropping batches, as too many are waiting")
	w.stale = named("stale", "dropping batches that waited too long")
	w.trimmed = named("payload", "a reply exceeds NATS's max_payload; its agent will report the rest again")
	w.unsent = named("nats", "an answer could not be sent")
	w.storeErrors = w.metrics.errors.WithLabelValues("redis")
}

func (w *Worker) serveBatch(ctx context.Context, msg *nats.Msg) ([]byte, error) {
	<-w.opened
	batch := new(wire.Batch)
	if err := batch.Decode(msg.Data); err != nil {
		w.refuseBatch(err)
		return nil, nil
	}
	cargo := cmp.Or(batch.Cargo, new(wire.Cargo))
	for _, part := range cargo.Parts {
		if part.Topic < wire.Topics && w.topics[part.Topic] != nil { // a later release may have more
			message := &nats.Msg{Subject: w.prefix.Flush(), Reply: w.prefix.Answers(batch.Boot, part.Topic), Data: part.Data}
			w.parts[part.Topic].Submit(message, w.topics[part.Topic], w.bus.Publish)
		}
	}
	cargo.Parts = nil
	switch {
	case batch.Seq == 0 && batch.Cargo != nil:
	case !cargo.Idle || len(batch.Reports) > 0:
		w.answer(ctx, batch)
	default:
		select {
		case w.idle <- idleBatch{batch, time.Now()}:
		default:
			w.overloaded.note()
		}
	}
	return nil, nil
}

func (w *Worker) answer(ctx context.Context, batch *wire.Batch) {
	reply, notices, err := w.ledger.Answer(ctx, batch)
	w.store.note(err)
	if err != nil {
		w.storeErrors.Inc()
		return
	}
	w.metrics.batches.Inc()
	err = w.sendReply(reply)
	if notices != nil {
		err = errors.Join(err, w.sendNotices(notices.Boot, notices.Notices))
	}
	if err != nil {
		w.unsent.note(errorAttr(err))
	}
}

func (w *Worker) refuseBatch(why error) {
	fault := w.malformed
	if errors.Is(why, wire.ErrVersion) {
		fault = w.unknownVersion
	}
	w.tally.CountBadMessage()
	fault.note(slog.String("subject", w.prefix.Flush()), errorAttr(why))
}

// sendReply withholds the last grants of a reply that is too large. To their
// agent that is a lost reply, and its next reports charge nothing twice.
func (w *Worker) sendReply(reply *wire.Reply) error {
	subject, kept := w.prefix.Replies(reply.Boot), len(reply.Grants)
	for {
		err := w.bus.Publish(subject, reply.Append(nil))
		if !errors.Is(err, nats.ErrMaxPayload) || kept == 0 {
			if kept < len(reply.Grants) {
				w.trimmed.note(slog.Int("grants", len(reply.Grants)), slog.Int("sent", kept))
			}
			return err
		}
		if reply.News != nil && len(reply.News.Demands) > 0 { // which matter less
			reply.News.Demands = nil
			continue
		}
		kept = kept * 3 / 4
		clear(reply.Grants[kept:]) // the zero Grant is Skipped
	}
}

// sendNotices halves a list that is too large for one message.
func (w *Worker) sendNotices(boot int64, notices []wire.Notice) error {
	err := w.bus.Publish(w.prefix.Notices(), (&wire.Notices{Boot: boot, Notices: notices}).Append(nil))
	if half := len(notices) / 2; errors.Is(err, nats.ErrMaxPayload) && half > 0 {
		return cmp.Or(w.sendNotices(boot, notices[:half]), w.sendNotices(boot, notices[half:]))
	}
	if err == nil {
		w.metrics.notices.Add(float64(len(notices)))
	}
	return err
}

// Close answers the batches that are at the store, and disconnects. Agents report the rest again.
func (w *Worker) Close() {
	w.stop()
	w.running.Wait()
	w.closePools()
	w.bus.Close()
}

func (w *Worker) closePools() {
	w.batches.Close()
	for _, pool := range w.parts {
		pool.Close()
	}
}
