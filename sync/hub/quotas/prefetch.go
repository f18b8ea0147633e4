package quotas

import (
	"context"
	"fmt"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	askTimeout = 5 * time.Second
	// A request that fails is repeated after firstBackoff, which doubles up to lastBackoff.
	firstBackoff = 25 * time.Millisecond
	lastBackoff  = time.Minute
	// patientTries failures in a row end a start's wait. Another worker may answer, while only some are upgraded.
	patientTries = 4
)

// A Prefetch tells an agent what is used of the quotas, in the form of notices.
type Prefetch struct {
	// Ask is given whole subjects.
	Ask    bus.Ask
	Prefix wire.Prefix
	Hear   func(*wire.Notices)
	// Room is how many notices the agent can keep. The smaller rules get it first.
	Room int
	// CutShort is told of each rule, as keys spell it, whose quotas did not all come, and for how long that may matter.
	CutShort func(rule string, lasts bucket.Micros)
	// Enough is called when a start should wait no longer: all but the largest rules are known, or else with
	// the reason why they will be late. It may be called again.
	Enough func(error)
}

// Run fetches the quotas that have changed since a time on the ledger's clock, and reports whether it had them
// before ctx ended. The agent must hear all notices from the call on.
func (p *Prefetch) Run(ctx context.Context, since bucket.Micros) bool {
	began, failures, heard := time.Now(), 0, 0
	for q := (prefetchQuery{Since: since}); q.Tier < len(tierBounds) && ctx.Err() == nil; {
		if q.Tier == len(tierBounds)-1 {
			p.Enough(nil)
		}
		if q.After == "" {
			q.Room = p.Room - heard
		}
		q.ListeningMS = time.Since(began).Milliseconds()
		retryIn, err := p.step(ctx, &q, &heard)
		if err == nil {
			failures = 0
		} else {
			retryIn = min(firstBackoff<<min(failures, 16), lastBackoff)
			failures++
		}
		if failures == patientTries {
			p.Enough(err)
		}
		bus.Pause(ctx, retryIn)
	}
	return ctx.Err() == nil
}

// step makes one request, and moves the query past what that brought, which it adds to count.
func (p *Prefetch) step(ctx context.Context, q *prefetchQuery, count *int) (retryIn time.Duration, _ error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	r, err := call(ctx, p.Ask, p.Prefix.CatalogAsk(readVerb), query{Prefetch: q})
	if err != nil {
		return 0, err
	}
	if r.RetryMS > 0 {
		return time.Duration(r.RetryMS) * time.Millisecond, nil
	}
	var heard wire.Notices
	if err := heard.Decode(r.Notices); err != nil {
		return 0, fmt.Errorf("read the ledger's quotas: %w", err)
	}
	p.Hear(&heard)
	*count += len(heard.Notices)
	for rule, lasts := range r.CutShort {
		p.CutShort(rule, lasts)
	}
	if r.More && len(heard.Notices) > 0 {
		q.After = heard.Notices[len(heard.Notices)-1].Key
	} else {
		q.Tier, q.After = q.Tier+1, ""
	}
	return 0, nil
}
