package room

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// stepEvery is how often Redis is read while something grows in it, and stepTimeout bounds each call.
	stepEvery, stepTimeout = 100 * time.Millisecond, 2 * time.Second
	// The rules in force are listed this often while room is needed, and while over half of it is taken.
	listEveryInNeed, listEvery = 2 * time.Second, lately / 2
)

// KeeperConfig describes a Keeper.
type KeeperConfig struct {
	Policy *Policy
	Redis  redis.UniversalClient
	Prefix wire.Prefix
	// MaxMemory, unless 0, bounds each primary whose maxmemory is higher or not set.
	MaxMemory int64
	// Rules returns the names of the rules in force anywhere, or an error if it cannot tell them all.
	Rules  func(context.Context) ([]string, error)
	Logger *slog.Logger
}

// A Keeper gives a Policy its readings of Redis, and sheds records when room is needed. It is a Prometheus collector.
type Keeper struct {
	config  KeeperConfig
	shedder *shedder
	primed  atomic.Bool

	// mu guards the rest, for a whole reading.
	mu       sync.Mutex
	tally    *tally
	listedAt time.Time
	// refused are the holders that the log has said are out of room.
	refused            map[Holder]bool
	uncounted, unknown bus.Episode
}

// NewKeeper returns one that has yet to Run.
func NewKeeper(config KeeperConfig) *Keeper {
	return &Keeper{config: config, tally: newTally(config.Redis, config.Prefix), shedder: newShedder(config), refused: map[Holder]bool{}}
}

// Before has a worker's check of Redis try for a first reading, so that one which starts in a flood does not let it in.
func (k *Keeper) Before(check func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if !k.primed.Load() {
			k.read(ctx, time.Now())
		}
		return check(ctx)
	}
}

// Run keeps the policy's reading current until ctx ends. While Redis is away, the last one stands.
func (k *Keeper) Run(ctx context.Context) {
	ticker := time.NewTicker(stepEvery)
	defer ticker.Stop()
	for busy := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if now := time.Now(); busy || k.config.Policy.Due(now) {
			busy = k.step(ctx, now)
		}
	}
}

// step reports whether there is shedding to go on with.
func (k *Keeper) step(ctx context.Context, now time.Time) bool {
	tightest, answered := k.read(ctx, now)
	if !answered {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	r := k.config.Policy.lastReading()
	k.logRefusals(r)
	need, since := k.config.Policy.Need(), now.Sub(k.listedAt)
	if need > 0 && since >= listEveryInNeed || r.Budget > 0 && r.Used > r.Budget/2 && since >= listEvery {
		k.listRules(ctx, now, need > 0)
	}
	return k.shedder.step(ctx, now, &tightest, need)
}

// read returns the primary that has least free, and whether Redis answered. The tally is kept only where there is a budget.
func (k *Keeper) read(ctx context.Context, now time.Time) (tightest primary, answered bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.tally.add(k.config.Policy.Flush())
	bounded, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	primaries, err := readPrimaries(bounded, k.config.Redis)
	if err != nil {
		return primary{}, false
	}
	tightest = fullest(primaries, k.config.MaxMemory)
	var r Reading
	last, budget := k.config.Policy.lastReading(), tightest.budget(k.config.MaxMemory)
	if budget > 0 {
		r = k.count(ctx, last)
	}
	r.Used, r.Budget, r.Primaries = tightest.used, budget, int64(len(primaries))
	var held int64
	for _, bytes := range r.Held {
		held += bytes / r.Primaries
	}
	switch {
	case r.Used == 0:
		r.Used = held
	case tightest.evicts && budget > 0: // it may be a cache that others keep full, and it gives their keys' room to ours
		r.Used = min(r.Used, 2*held)
	}
	if r.Budget != last.Budget {
		k.config.Logger.Info("the bound on Redis's memory is set; 0 is none", "budget_bytes", r.Budget, "used_bytes", r.Used)
	}
	k.config.Policy.Measure(now, r)
	k.primed.Store(true)
	return tightest, true
}

// count has a timeout of its own, since a cluster's primary that hangs may have used up the reading's.
func (k *Keeper) count(ctx context.Context, last Reading) Reading {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	r, err := k.tally.exchange(ctx)
	if err == nil {
		return r
	}
	if k.uncounted.Begins(time.Now()) {
		k.config.Logger.Warn("cannot read what each rule holds in Redis; this worker goes on from its own count", "error", err)
	}
	return Reading{Workers: last.Workers, Salt: last.Salt}
}

func (k *Keeper) listRules(ctx context.Context, now time.Time, needed bool) {
	names, err := k.config.Rules(ctx)
	k.listedAt = now
	k.config.Policy.Know(now, names)
	if err != nil && needed && k.unknown.Begins(now) {
		k.config.Logger.Warn("Redis is short of room, and no rule counts as removed while those in force cannot be told", "error", err)
	}
}

func (k *Keeper) logRefusals(r Reading) {
	refused := map[Holder]bool{}
	for _, rule := range k.config.Policy.Holdings() {
		if !rule.OutOfRoom {
			continue
		}
		holder := Holder{rule.Kind, rule.Rule}
		refused[holder] = true
		if !k.refused[holder] {
			k.config.Logger.Warn("a rule is out of room in Redis: "+rule.Kind.Consequence(), "rule", rule.Rule, "kind", rule.Kind,
				"bytes", rule.Bytes, "used_bytes", r.Used, "budget_bytes", r.Budget)
		}
	}
	for holder := range k.refused {
		if !refused[holder] {
			k.config.Logger.Info("a rule is no longer refused room in Redis", "rule", holder.Rule, "kind", holder.Kind)
		}
	}
	k.refused = refused
}
