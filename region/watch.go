package region

import (
	"context"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/door"
	"github.com/quotasync/quotasync/region/observe/overview"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

// A trafficObserver counts checks for the overview.
type trafficObserver struct{ *overview.Recorder }

func (w trafficObserver) Saw(c *door.Check, _ door.Name, _ time.Time) {
	switch {
	case !c.Decides():
	case !c.Answer.Allowed && len(c.Request.Claims) == 0:
		w.Refused(c.Answer.Rule)
	default:
		w.Recorder.Saw(&c.Request)
	}
}

func (a *Agent) openWatch() door.Observer {
	recorder := overview.NewRecorder()
	a.overview = overview.NewAggregator(overview.Config{
		Prefix: a.config.Prefix, Boot: a.self.Boot, Recorder: recorder,
		Now: a.ledgerTime, Self: a.describeSelf, Inspect: a.bucketStateOf, Publish: a.publish,
		Shares: func() map[string]wire.Shares { return a.engine.Shares(overview.MaxFairBuckets) },
	})
	return trafficObserver{recorder}
}

// runWatch ticks just after each second of the ledger's clock begins.
func (a *Agent) runWatch(ctx context.Context) error {
	a.loops.Go(func() {
		for ctx.Err() == nil {
			a.overview.Tick()
			a.recentFaults() // so that each is dated, whether or not anybody looks
			bus.Pause(ctx, time.Second+time.Millisecond-time.Duration(a.ledgerTime().Nanosecond()))
		}
	})
	return nil
}

// View implements [page.Source].
func (a *Agent) View(ctx context.Context, rule string) overview.View {
	return a.overview.View(ctx, rule)
}

func (a *Agent) describeSelf() overview.Self {
	status, stats := a.Status(), a.stats()
	self := overview.Self{Set: a.rules.Load(), Regions: stats.Regions, Agent: overview.Agent{
		Region: status.Region, Name: status.Name, Version: status.Version, UptimeSeconds: status.UptimeSeconds,
		Rules: status.Rules.Version, Ledger: status.Ledger, RoundTripMS: status.RoundTripMS,
		FlushLagMS: float64(stats.FlushLag) / float64(bucket.Millisecond), Keys: status.Keys, Backlog: status.Backlog, Holds: status.Holds,
		Degraded: status.Degraded, Severe: status.faults, Skew: status.Skew,
	}}
	if status.Catalog != nil {
		self.Pushed = status.Catalog.Pushed
	}
	for _, m := range status.Members {
		self.Members = append(self.Members, overview.Name{Region: m.Region, Name: m.Name})
	}
	return self
}

func (a *Agent) bucketStateOf(key string) (overview.BucketState, bool) {
	standing, here := a.engine.Inspect(a.world.now(), []byte(key))
	return overview.BucketState{
		Key: key, Region: a.self.Region, Agent: a.self.Name,
		Share: float64(standing.Share) / float64(bucket.Whole), Remaining: int64(standing.Remaining),
	}, here
}
