package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

// probeEvery is how often the store is checked, and reprobeEvery how often while that fails.
const probeEvery, reprobeEvery = 500 * time.Millisecond, 100 * time.Millisecond

var errNotAsked = errors.New("no answer yet")

// A fault is one kind of trouble. Each case is counted, but logged only once a minute.
type fault struct {
	count   prometheus.Counter
	logger  *slog.Logger
	message string
	episode bus.Episode
}

func (f *fault) note(attrs ...slog.Attr) {
	f.count.Inc()
	if f.episode.Begins(time.Now()) {
		f.logger.LogAttrs(context.Background(), slog.LevelWarn, f.message, attrs...)
	}
}

func errorAttr(err error) slog.Attr { return slog.String("error", err.Error()) }

// A watchedStore is a Store that remembers and logs how its calls went.
type watchedStore struct {
	Store
	logger *slog.Logger

	mu      sync.Mutex
	err     error
	askedAt time.Time
	pulse   Pulse
	beatAt  time.Time
	outage  outageLog
}

// Beat implements Store.
func (s *watchedStore) Beat(ctx context.Context, batches ...*wire.Batch) (Pulse, error) {
	pulse, err := s.Store.Beat(ctx, batches...)
	if err == nil {
		s.mu.Lock()
		s.pulse, s.beatAt = pulse, time.Now()
		s.mu.Unlock()
	}
	return pulse, err
}

// countReports is a watcher of the worker's ledger.
func (w *Worker) countReports(round *Round, verdicts []Verdict) {
	for i := range verdicts {
		v := &verdicts[i]
		w.metrics.reports[v.Grant.Status].Inc()
		if v.Grant.Status == wire.Failed && w.unsettled.Begins(time.Now()) {
			w.logger.Warn("a report cannot be settled; its agent will try again", "bucket", round.Batch.Reports[i].Key,
				"error", cmp.Or(v.Problem, fmt.Sprintf("the bucket has %d active holders already", maxAccounts)))
		}
	}
}

// advice says what to do about an error that contains a sign.
var advice = []struct{ sign, text string }{
	{"MOVED ", "a cluster's URL starts with redis+cluster://; if it does, run redis-cli --cluster check"},
	{"CROSSSLOT ", "a cluster's URL starts with redis+cluster://"},
	{"NOAUTH ", "give --redis-password-file, or for Sentinels --redis-sentinel-password-file"},
	{"WRONGPASS ", "check --redis-user and its password"},
	{"'wait'", "--redis-wait needs the command WAIT: add +wait to the user's ACL on every server"},
	{"NOPERM ", "give the user the ACL in docs/reference/redis.md, for this --prefix"},
	{"The user executing the script", "give the user the ACL in docs/reference/redis.md, for this --prefix"},
	{"READONLY ", "--redis must name the primary, or its Sentinels"},
	{"unknown authority", "name its CA with --redis-ca-file"},
	{"x509: certificate is valid for", "if that name is right, give it as --redis-server-name"},
	{"certificate required", "give --redis-cert-file and --redis-key-file"},
}

func withAdvice(err error) error {
	for _, a := range advice {
		if mentions(err, a.sign) {
			return fmt.Errorf("%w (%s)", err, a.text)
		}
	}
	return err
}

// note records how a batch or a probe ended.
func (s *watchedStore) note(err error) {
	err = withAdvice(err)
	s.mu.Lock()
	s.err, s.askedAt = err, time.Now()
	news := s.outage.note(s.askedAt, err != nil)
	s.mu.Unlock()
	if news && err != nil {
		s.logger.Error("Redis fails; this worker answers no agents until it is back", "error", err)
	} else if news {
		s.logger.Info("Redis answers")
	}
}

// probe keeps the store's health current, until ctx ends. A ping that passes does not hide a batch that has just failed.
func (s *watchedStore) probe(ctx context.Context, ping func(context.Context) error) {
	for wait := time.Duration(0); bus.Pause(ctx, wait); {
		bounded, cancel := context.WithTimeout(ctx, storeTimeout)
		err := ping(bounded)
		cancel()
		s.mu.Lock()
		idle := time.Since(s.askedAt) >= probeEvery
		s.mu.Unlock()
		if ctx.Err() == nil && (err != nil || idle || wait == reprobeEvery) {
			s.note(err)
		}
		wait = probeEvery
		if err != nil {
			wait = reprobeEvery
		}
	}
}

func (s *watchedStore) problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Ready returns why the worker cannot answer batches, or nil.
func (w *Worker) Ready() error {
	if !w.bus.Connected() {
		return bus.ErrDown
	}
	if err := w.store.problem(); err != nil {
		return fmt.Errorf("cannot use Redis: %w", err)
	}
	if err := w.duty.Ready(); err != nil && !errors.Is(err, errReserve) {
		return fmt.Errorf("takes no work: %w", err)
	}
	return nil
}

// standby returns the fault for which the worker takes no work, or nil. To be in reserve is none.
func (w *Worker) standby() error {
	if excuse := w.duty.Excuse(); !errors.Is(excuse, errReserve) {
		return excuse
	}
	return nil
}

// Status is a worker's /v1/status.
type Status struct {
	Prefix wire.Prefix `json:"prefix"`
	// NATS and Redis are "connected" or "unreachable".
	NATS       string `json:"nats"`
	Redis      string `json:"redis"`
	RedisError string `json:"redis_error,omitempty"`
	// Standby means that the worker leaves all work to the others.
	Standby bool `json:"standby"`
	// Reserve means that it is well, and leaves the work to one that is nearer to Redis.
	Reserve bool `json:"reserve"`
	// Degraded says why it stands by, or what fails at a worker that does the rest of its job.
	Degraded []string `json:"degraded"`
	// RedisWarnings are left for the caller to fill in, from a RiskWatch.
	RedisWarnings []Risk `json:"redis_warnings"`
	// Regions are as of this worker's latest call to the store.
	Regions []RegionStatus `json:"regions"`
	// SplitRegions names one agent of each gossip pool, for the regions that have several pools.
	SplitRegions map[string][]string `json:"split_regions,omitempty"`
}

// Status describes the worker now.
func (w *Worker) Status() Status {
	status := Status{Prefix: w.prefix, NATS: "unreachable", Redis: "connected", Degraded: []string{}}
	excuse := w.standby()
	status.Standby, status.Reserve = excuse != nil, errors.Is(w.duty.Excuse(), errReserve)
	if trouble := cmp.Or(excuse, w.flaw()); trouble != nil {
		status.Degraded = append(status.Degraded, trouble.Error())
	}
	if w.bus.Connected() {
		status.NATS = "connected"
	}
	split := w.ledger.splitRegions()
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	if time.Since(w.store.beatAt) <= leaderMemory.Duration() { // the pools are as of the last heartbeat
		status.SplitRegions = split
	}
	if w.store.err != nil {
		status.Redis, status.RedisError = "unreachable", w.store.err.Error()
	}
	status.Regions = DescribeRegions(w.store.pulse.Regions)
	return status
}
