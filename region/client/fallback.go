package client

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"
)

// A FailureMode decides requests while the agent is unavailable.
type FailureMode uint8

// The failure modes.
const (
	// FailOpen allows every request.
	FailOpen FailureMode = iota
	// FailClosed denies every request, with [ReasonOutage].
	FailClosed
	// FailLocal applies Options.Local in this process, as the rule "local".
	FailLocal
)

// A LocalLimit is a token bucket that allows Count each Period.
type LocalLimit struct {
	Count int64
	// Period is one second by default.
	Period time.Duration
	// Burst is Count by default.
	Burst int64
	// By names the attributes whose values pick a bucket. With none, all requests share one.
	By []string
}

// localBuckets bounds the local limit's memory. Values that hash alike share a bucket.
const localBuckets = 1 << 16

// maxRefill keeps a local bucket's times from overflowing.
const maxRefill = 10 * 365 * 24 * time.Hour

type fallback struct {
	mode  FailureMode
	limit LocalLimit
	// perToken is the time in which one token is refilled.
	perToken time.Duration
	// fullAt holds when each bucket will be full again.
	fullAt []atomic.Int64
}

func newFallback(mode FailureMode, limit LocalLimit) (*fallback, error) {
	switch {
	case mode > FailLocal:
		return nil, fmt.Errorf("OnFailure is %d, want FailOpen, FailClosed or FailLocal", mode)
	case mode != FailLocal && limit.Count != 0:
		return nil, errors.New("a Local limit applies only with OnFailure: FailLocal")
	case mode != FailLocal:
		return &fallback{mode: mode}, nil
	case limit.Count < 1 || limit.Period < 0 || limit.Burst < 0:
		return nil, fmt.Errorf("the Local limit is %+v, want a Count of at least 1 and nothing negative", limit)
	}
	limit.Period = cmp.Or(limit.Period, time.Second)
	limit.Burst = cmp.Or(limit.Burst, limit.Count)
	limit.By = slices.Clone(limit.By)
	perToken := max(1, limit.Period/time.Duration(limit.Count))
	if limit.Burst > int64(maxRefill/perToken) {
		return nil, fmt.Errorf("the Local limit %+v takes over ten years to refill", limit)
	}
	return &fallback{mode: mode, limit: limit, perToken: perToken, fullAt: make([]atomic.Int64, localBuckets)}, nil
}

func (f *fallback) decide(now time.Duration, cost int64, attributes []string) Answer {
	switch f.mode {
	case FailOpen:
		return Answer{Allowed: true, Fallback: true, Limit: -1, Remaining: -1}
	case FailClosed:
		return Answer{Fallback: true, Limit: -1, Remaining: -1, RetryAfter: time.Second, Reason: ReasonOutage}
	}
	answer := Answer{Fallback: true, Limit: f.limit.Burst, Rule: "local", windowSeconds: ceilDiv(f.limit.Period, time.Second)}
	answer.quota = int64(float64(f.limit.Count) * (float64(answer.windowSeconds) / f.limit.Period.Seconds()))
	answer.Reset, answer.RetryAfter = f.spend(f.bucket(attributes), now, cost)
	answer.Remaining = max(0, f.limit.Burst-ceilDiv(answer.Reset, f.perToken))
	answer.resetUnix = resetTime(time.Now(), answer.Reset)
	switch answer.RetryAfter {
	case 0:
		answer.Allowed = true
	case Never:
		answer.Reason = ReasonCostTooLarge
	default:
		answer.Reason = ReasonLimit
	}
	return answer
}

// spend charges a bucket unless it returns a wait.
func (f *fallback) spend(fullAt *atomic.Int64, now time.Duration, cost int64) (untilFull, wait time.Duration) {
	for {
		before := fullAt.Load()
		untilFull = max(0, time.Duration(before)-now)
		if cost > f.limit.Burst {
			return untilFull, Never
		}
		charged := max(0, untilFull+f.refill(max(cost, -f.limit.Burst)))
		wait = charged - f.refill(f.limit.Burst)
		if wait > 0 {
			return untilFull, wait
		}
		if fullAt.CompareAndSwap(before, int64(now+charged)) {
			return charged, 0
		}
	}
}

func (f *fallback) refill(tokens int64) time.Duration { return time.Duration(tokens) * f.perToken }

func (f *fallback) bucket(attributes []string) *atomic.Int64 {
	var hash uint64
	for _, name := range f.limit.By {
		value := ""
		for i := 0; i+1 < len(attributes); i += 2 {
			if attributes[i] == name {
				value = attributes[i+1]
			}
		}
		hash = mix(hash, value)
	}
	return &f.fullAt[hash%localBuckets]
}

// seed is random, so that no sender can choose values that collide.
var seed = maphash.MakeSeed()

func mix(hash uint64, text string) uint64 {
	const odd = 0x9E3779B97F4A7C15
	return hash*odd + maphash.String(seed, text)
}
