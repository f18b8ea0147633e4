package quotas

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/ledger"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// maxPending keys wait to be written. One beyond that is listed by its next report, or by a repair.
	maxPending = 1 << 16
	// A worker lists a key again after relistAfter, or once it has listed maxListed others, in case the entry was lost.
	relistAfter = bucket.Minute
	maxListed   = 1 << 16
	// writePause gathers a flood's keys into fewer writes, and retryPause follows a failure.
	writePause = 10 * time.Millisecond
	retryPause = time.Second
	// lastWriteWait bounds the write at a stop.
	lastWriteWait = time.Second
	repairEvery   = time.Hour
)

// An indexer gathers the keys that are to be listed, and until when.
type indexer struct {
	wake chan struct{}

	mu      sync.Mutex
	pending map[string]bucket.Micros
	// listed has, by their hashes, the keys that were pending since listedAt.
	listed   map[uint64]bucket.Micros
	listedAt bucket.Micros
}

// listUntil is coarse, so that a busy token bucket's entry seldom changes.
func listUntil(now, fullIn bucket.Micros) bucket.Micros {
	return (now + fullIn + bucket.Hour - 1) / bucket.Hour * bucket.Hour
}

// Watch is a [ledger.Ledger]'s watcher. Any report can list its key, so an entry that died with a worker is made good by the next.
func (x *indexer) Watch(round *ledger.Round, verdicts []ledger.Verdict) {
	for i := range verdicts {
		report, v := &round.Batch.Reports[i], &verdicts[i]
		if report.Limit.IsQuota() && v.Grant.Status == wire.Settled && v.FullIn > 0 {
			x.note(report.Key, v.Grant.View.At, v.FullIn, v.Created || report.Flags.Has(wire.Restoring))
		}
	}
}

func (x *indexer) note(key string, now, fullIn bucket.Micros, mayBeLost bool) {
	hash, until := xxhash.Sum64String(key), listUntil(now, fullIn)
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.listed) == maxListed || now-x.listedAt > relistAfter {
		x.listed, x.listedAt = map[uint64]bucket.Micros{}, now
	}
	if (mayBeLost || x.listed[hash] < until) && x.queue(key, until) {
		x.listed[hash] = until
	}
}

// queue needs the lock, and reports whether there was room.
func (x *indexer) queue(key string, until bucket.Micros) bool {
	if len(x.pending) == maxPending {
		return false
	}
	if x.pending == nil {
		x.pending = map[string]bucket.Micros{}
	}
	x.pending[key] = max(x.pending[key], until)
	select {
	case x.wake <- struct{}{}:
	default:
	}
	return true
}

func (s *Server) keepWriting(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-s.wake:
			if s.write(ctx) {
				bus.Pause(ctx, writePause)
			} else {
				bus.Pause(ctx, retryPause)
			}
		case <-ctx.Done():
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWriteWait)
	defer cancel()
	s.write(ctx)
}

// write reports whether Redis took what was pending. The worker logs a Redis that fails.
func (s *Server) write(ctx context.Context) bool {
	s.mu.Lock()
	taken := s.pending
	s.pending = nil
	s.mu.Unlock()
	if s.records.IndexQuotas(ctx, taken) == nil {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, until := range taken {
		s.queue(key, until)
	}
	return false
}

// keepRepairing lists the idle records that the index lacks. It starts with the worker, which may replace one that died or kept no index.
func (s *Server) keepRepairing(ctx context.Context) {
	for cursor, warned := "", false; ctx.Err() == nil; {
		next, err := s.repair(ctx, cursor)
		rest := repairEvery
		cursor = ""
		switch {
		case errors.Is(err, ledger.ErrNoScan):
			if !warned {
				s.logger.Warn("Redis does not allow SCAN, so backups and new agents get only the quotas that are in the index; add +scan to the ACL")
			}
			warned = true
		case err != nil:
			rest = 10 * retryPause
		case next != "":
			cursor, rest = next, writePause
		}
		bus.Pause(ctx, rest)
	}
}

func (s *Server) repair(ctx context.Context, cursor string) (next string, _ error) {
	keys, next, err := s.records.ScanQuotas(ctx, cursor)
	if err != nil {
		return "", err
	}
	found, _, err := s.records.ReadQuotas(ctx, keys)
	if err != nil {
		return "", err
	}
	return next, s.index(ctx, found)
}

func (s *Server) index(ctx context.Context, found []ledger.Quota) error {
	until := map[string]bucket.Micros{}
	for i := range found {
		if _, fullIn := found[i].Weight(); fullIn > 0 {
			until[found[i].Key] = listUntil(found[i].ReadAt, fullIn)
		}
	}
	return s.records.IndexQuotas(ctx, until)
}
