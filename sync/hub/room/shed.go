package room

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/lua"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/ledger"
)

const (
	// A step scans at most pagesPerStep pages of about pageKeys keys. Unless Redis is full, it stops at one with nothing to shed.
	pageKeys, pagesPerStep = 500, 64
	// evictAfter is how long Redis must be full, with no removed rule left to shed, before a rule in force loses records.
	// It is long enough for a rule to be found removed.
	evictAfter = lately + listEveryInNeed + time.Second
)

var (
	evictScript = redis.NewScript(lua.Evict())
	// shapeForm finds the period in a bucket's key: a number of milliseconds, or of calendar units.
	shapeForm = regexp.MustCompile(`^[^:]+:[tsf](\d+)([dwmy]?)`)
)

// A shedder deletes the records of removed rules while room is needed.
//
// The policy keeps Redis from filling, but Redis may be full from before, or have had its maxmemory lowered. Nothing
// works then, so as a last resort the shedder evicts: it deletes the records that a fast rule of at most a day has
// beyond a quarter of maxmemory. Such a bucket is then as if it had been refused, until its home restores it.
type shedder struct {
	policy *Policy
	logger *slog.Logger
	// recordKey matches a record's key, and captures its bucket's.
	recordKey *regexp.Regexp
	// scans has one for each primary.
	scans map[string]*scan

	removed, evicted atomic.Int64
	// problem is why the last scan failed, or "".
	problem                    atomic.Pointer[string]
	shedding, evicting, failed bus.Episode
}

type scan struct {
	cursor uint64
	// stuckSince is when the primary was last not full, or had a removed rule's record.
	stuckSince time.Time
	// found is the bytes of each rule that an eviction has come across. It is nil between evictions.
	found map[string]int64
}

func newShedder(config KeeperConfig) *shedder {
	s := &shedder{
		policy: config.Policy, logger: config.Logger, scans: map[string]*scan{},
		recordKey: regexp.MustCompile(`^` + string(config.Prefix) + `:\{\d+\}:([^:]+:.*)`),
	}
	s.problem.Store(new(""))
	return s
}

// step sheds about need bytes, and reports whether there is more to do.
func (s *shedder) step(ctx context.Context, now time.Time, p *primary, need int64) bool {
	limits := Reading{Budget: p.maxmemory}
	full := p.maxmemory > 0 && !p.evicts && p.used > limits.brim()
	at := cmp.Or(s.scans[p.name], &scan{stuckSince: now})
	if !full {
		at.stuckSince = now
	}
	if at.found == nil && now.Sub(at.stuckSince) >= evictAfter {
		at.cursor, at.found = 0, map[string]int64{}
	}
	// An eviction goes well below the ceiling, or no large rule would have room after it.
	if excess := p.used - limits.ceiling()*3/4; at.found != nil && p.maxmemory > 0 && excess > 0 {
		need = excess
	} else {
		at.found = nil
	}
	s.scans[p.name] = at
	if need == 0 {
		s.problem.Store(new(""))
		return false
	}
	for range pagesPerStep {
		freed, err := s.shedPage(ctx, now, p, at)
		s.note(now, err)
		if err != nil {
			return false
		}
		if at.cursor == 0 && at.found != nil {
			at.found, at.stuckSince = nil, now
		}
		need -= freed
		if need <= 0 || at.cursor == 0 || freed == 0 && !full && at.found == nil {
			break
		}
	}
	return true
}

func (s *shedder) shedPage(ctx context.Context, now time.Time, p *primary, at *scan) (freed int64, err error) {
	client := p.client
	keys, cursor, err := client.Scan(ctx, at.cursor, "", pageKeys).Result()
	if err != nil {
		return 0, err
	}
	at.cursor = cursor
	type deletion struct {
		bucket  string
		removed bool
		result  func() (int64, error)
	}
	var deletions []deletion
	pipe, eval := client.Pipeline(), evictScript.Eval
	for _, key := range keys {
		match := s.recordKey.FindStringSubmatch(key)
		switch {
		case match == nil, bucket.IsCreditKey(match[1]): // credit that was spent must not come back with its rule
		case s.policy.Removed(bucket.RuleOfKey(match[1])):
			deletions = append(deletions, deletion{match[1], true, pipe.Unlink(ctx, key).Result})
		case at.evicts(match[1], p.maxmemory/4):
			deletions = append(deletions, deletion{match[1], false, eval(ctx, pipe, []string{key}).Int64})
			eval = evictScript.EvalSha
		}
	}
	_, err = pipe.Exec(ctx)
	for _, d := range deletions {
		if deleted, _ := d.result(); deleted == 1 {
			freed += s.policy.Shed(d.bucket)
			s.count(now, at, bucket.RuleOfKey(d.bucket), d.removed)
		}
	}
	return freed, err
}

// evicts counts a bucket, and reports whether it is of a day or less and beyond the bytes that its rule keeps.
func (at *scan) evicts(key string, kept int64) bool {
	if at.found == nil {
		return false
	}
	shape := shapeForm.FindStringSubmatch(key)
	if shape == nil {
		return false
	}
	units, _ := strconv.ParseInt(shape[1], 10, 64)
	if shape[2] == "" && units > bucket.Day.Millis() || shape[2] != "" && shape[1]+shape[2] != "1d" {
		return false
	}
	rule := bucket.RuleOfKey(key)
	at.found[rule] += recordSize(key)
	return at.found[rule] > kept
}

func (s *shedder) count(now time.Time, at *scan, rule string, removed bool) {
	if !removed {
		s.evicted.Add(1)
		if s.evicting.Begins(now) {
			s.logger.Warn("Redis is full; evicting buckets of a fast rule that holds over a quarter of it", "rule", ruleName(rule))
		}
		return
	}
	at.stuckSince = now
	s.removed.Add(1)
	if s.shedding.Begins(now) {
		s.logger.Info("Redis is short of room; shedding the buckets of a removed rule", "rule", ruleName(rule))
	}
}

func (s *shedder) note(now time.Time, err error) {
	if err == nil {
		s.problem.Store(new(""))
		return
	}
	if ledger.Forbidden(err) {
		err = fmt.Errorf("%w (add +scan to the user's ACL, or raise maxmemory)", err)
	}
	s.problem.Store(new(err.Error()))
	if s.failed.Begins(now) {
		s.logger.Warn("Redis is short of room, and this worker cannot shed buckets", "error", err)
	}
}
