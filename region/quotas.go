package region

import (
	"context"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/quotas"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// quotaWait bounds a start's wait for what is used of the quotas.
	quotaWait = 5 * time.Second
	// noticeDelay is more than a notice can trail the reply to a batch that was sent after it.
	noticeDelay = 5 * bucket.Second

	cutShortEffect = "a fast rule may admit from a spent quota for one round trip; mode: strict does not"
)

// learnQuotas starts to fetch the quotas. Its result waits for them, so that a new agent does not admit from a spent one.
func (a *Agent) learnQuotas(ctx context.Context) (await func()) {
	enough := make(chan error, 1)
	prefetch := &quotas.Prefetch{
		Ask: a.askCatalog, Prefix: a.config.Prefix, Room: a.engine.NoticeRoom(), CutShort: a.noteCutShort,
		Hear: func(notices *wire.Notices) { a.engine.HearNotices(a.world.now(), notices) },
		Enough: func(err error) {
			select {
			case enough <- err:
			default:
			}
		},
	}
	a.loops.Go(func() { a.followQuotas(ctx, prefetch) })
	return func() {
		err := context.DeadlineExceeded
		pollFor(ctx, quotaWait, func() bool { return len(enough) > 0 || a.ledgerAway() })
		if len(enough) > 0 {
			err = <-enough
		}
		if err != nil {
			a.log.Warn("starting without knowing what is used of the quotas; the agent keeps asking", "error", err)
		}
	}
}

func (a *Agent) noteCutShort(spelt string, lasts bucket.Micros) {
	rule, _ := url.PathUnescape(spelt)
	a.log.Warn("a rule has too many quotas to fetch them all, so "+cutShortEffect, "rule", rule)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cutShortUntil[rule] = time.Now().Add(lasts.Duration())
}

// rulesCutShort returns the fast rules in force of which this agent may not know every spent quota.
func (a *Agent) rulesCutShort(set *rules.Set) (names []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if set == nil || len(a.cutShortUntil) == 0 {
		return nil
	}
	for _, rule := range set.Rules() {
		if !rule.Strict() && time.Now().Before(a.cutShortUntil[rule.Name]) {
			names = append(names, rule.Name)
		}
	}
	return names
}

// followQuotas fetches them all, and after each outage or new connection to NATS those whose notices it may have missed.
func (a *Agent) followQuotas(ctx context.Context, prefetch *quotas.Prefetch) {
	conn := a.world.ledger.Load()
	var knownUntil bucket.Micros
	for ctx.Err() == nil {
		connects, recoveries := conn.Connects(), a.stats().Recoveries
		listening := func() bool {
			stats := a.stats()
			return stats.Heard && !stats.Outage && stats.Recoveries == recoveries && conn.Connected() && conn.Connects() == connects
		}
		if !listening() {
			a.awaitChore(ctx)
			continue
		}
		var fetched atomic.Bool
		var fetching sync.WaitGroup
		fetch, cancel := context.WithCancel(ctx)
		since := knownUntil
		fetching.Go(func() { fetched.Store(prefetch.Run(fetch, since)) })
		for a.awaitChore(ctx) && listening() {
			if fetched.Load() {
				knownUntil = a.ledgerNow() - a.stats().FlushLag - noticeDelay
			}
		}
		cancel()
		fetching.Wait()
	}
}
