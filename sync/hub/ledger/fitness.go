package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/sync/bus"
)

const (
	// wellFor is how long a worker's word that it is well stands. It spans several checks.
	wellFor = 2 * time.Second
	// A worker that fails again within relapseWithin must then pass its checks for leastCalm before
	// it takes work from another. Each further relapse doubles that, up to mostProbation.
	mostProbation = 16 * time.Second
)

var (
	errProbation = errors.New("its checks of Redis have failed repeatedly, and must pass for a while")
	errReserve   = errors.New("it is in reserve, as another worker is nearer to the primary")
)

// Fitness checks what a worker can do in Redis, and has it stand by when others would do better.
//
// A worker that can store nothing always stands by. One that can do only a part of its job, or that
// keeps relapsing, does so only while another is well: the fault may be one that all share.
// Workers that are well say so in Redis, since NATS's permissions give them no way to each other.
type Fitness struct {
	// Replicas, if set before the first Check, has the worker stand by while they confirm nothing: its primary may
	// be cut off and replaced. It also keeps a far worker in reserve, which would pay a WAN round trip for each call.
	Replicas *Replicas

	store  *Redis
	duty   *bus.Duty
	logger *slog.Logger
	id     string
	flaw   atomic.Pointer[error]

	// Only Check uses these.
	failedAt  time.Time
	failing   bool
	probation time.Duration
	told      bus.Episode
}

// NewFitness has the worker stand by until its first Check.
func NewFitness(store *Redis, duty *bus.Duty, logger *slog.Logger) *Fitness {
	duty.Set(errNotAsked)
	f := &Fitness{store: store, duty: duty, logger: logger, id: rand.Text()}
	f.flaw.Store(new(error))
	return f
}

// Flaw returns what fails at a worker that can do the rest of its job, or nil.
func (f *Fitness) Flaw() error { return *f.flaw.Load() }

// Check is a worker's Ping: it fails if the worker can store nothing. Calls must not overlap.
func (f *Fitness) Check(ctx context.Context) error {
	beats := f.store.beats.Load()
	usable, fault := f.store.examine(ctx)
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	trusted := f.trusts(time.Now(), fault != nil)
	far, unconfirmed := f.Replicas.standing()
	// A primary that hangs has used up the time, and the others may still answer.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	var excuse, unable error
	switch {
	case len(usable) == 0:
		unable = fault
	case unconfirmed != nil:
		unable = unconfirmed
	case trusted && !f.duty.Connected(): // without NATS it can stand in for nobody
	case trusted && !far:
		for _, part := range usable {
			f.store.client.Set(ctx, f.store.partKey(part, "well"), f.id, wellFor) // the next check repeats it
		}
	default:
		switch other, err := f.anotherIsWell(ctx, usable[0]); {
		case !other:
			unable = err
		case trusted:
			excuse = errReserve
		default:
			excuse = withAdvice(cmp.Or(fault, errProbation))
		}
	}
	certain := errors.Is(unable, errOldRedis) || errors.Is(unconfirmed, errUnreplicated) || redis.IsPermissionError(unconfirmed)
	if unable != nil && !certain && f.store.beats.Load() > beats {
		// Heartbeats got through meanwhile, so Redis is only slow, and to stand by would make that an outage.
		if far {
			f.yield(ctx)
		}
		return nil
	}
	if unable != nil {
		excuse, fault = withAdvice(unable), nil
	}
	f.flaw.Store(new(withAdvice(fault)))
	f.duty.Set(excuse)
	f.log(excuse, unable == nil)
	return unable
}

// anotherIsWell is false for the last worker to have been well, which finds its own word. So one always stays.
func (f *Fitness) anotherIsWell(ctx context.Context, part string) (bool, error) {
	well, err := f.store.client.Get(ctx, f.store.partKey(part, "well")).Result()
	if errors.Is(err, redis.Nil) {
		return false, nil
	}
	return err == nil && well != f.id, err
}

// yield puts a far worker in reserve if it can. Its work may be what makes its checks too slow to pass.
func (f *Fitness) yield(ctx context.Context) {
	if other, _ := f.anotherIsWell(ctx, parts[0]); other {
		f.duty.Set(errReserve)
	}
}

// trusts notes how a check went, and reports whether the worker counts as well.
func (f *Fitness) trusts(now time.Time, failed bool) bool {
	switch {
	case !failed || f.failing:
	case now.Sub(f.failedAt) < relapseWithin:
		f.probation = min(max(2*f.probation, leastCalm), mostProbation)
	default:
		f.probation = 0
	}
	f.failing = failed
	if failed {
		f.failedAt = now
	}
	return !failed && now.Sub(f.failedAt) >= f.probation
}

// log leaves a worker that is not able to its store's own log.
func (f *Fitness) log(excuse error, able bool) {
	switch trouble := cmp.Or(excuse, f.Flaw()); {
	case !able:
	case trouble == nil, errors.Is(trouble, errReserve):
		if f.told.End() {
			f.logger.Info("this worker passes its checks of Redis, and takes work")
		}
	case f.told.Begins(time.Now()):
		f.logger.Warn("this worker cannot do all of its job, and takes work only while no other can", "error", trouble)
	}
}
