package region

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/region/state/follow"
	"github.com/quotasync/quotasync/region/state/rulefile"
	"github.com/quotasync/quotasync/region/state/xds"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/catalog"
)

// A start waits up to catalogWait for rules and plans that are on their way, unless the ledger is silent for ledgerSilence.
const (
	catalogWait   = time.Minute
	ledgerSilence = 5 * time.Second
)

// maxChanges and maxChangeBytes bound the broadcasts that wait. Beyond them they are dropped, which is a gap.
const maxChanges, maxChangeBytes = 256, 8 << 20

func (a *Agent) loadRules(context.Context) (err error) {
	setOwnRules := a.setRules
	if c := &a.config; c.NATS.Given() {
		a.catalog = follow.New(follow.Config{
			Client: catalog.NewAgent(a.askCatalog, c.Prefix), OnEntry: a.uplink.SetEntry, Release: c.Version,
			Region: c.Region, Name: c.Name, ID: fmt.Sprintf("%q %q %q", c.Region, c.Name, c.Socket),
			OwnRules: c.Rules != nil || c.followsRules(), StateDir: c.StateDir, OnChange: a.setRules, Logger: a.log,
		})
		setOwnRules, a.uplink.Catalog = a.catalog.SetOwnRules, a.catalog
	}
	switch {
	case a.config.Rules != nil:
		setOwnRules(a.config.Rules)
	case a.config.followsRules():
		a.follower, err = rulefile.Start(rulefile.Config{
			Path: a.config.RulesPath, Offered: a.config.XDS.Addr != "", StateDir: a.config.StateDir,
			OnChange: setOwnRules, OnRefusal: a.noteRefusal, Logger: a.log,
		})
	}
	if err == nil && a.config.XDS.Addr != "" {
		a.followXDS()
	}
	return err
}

// xdsWait is how long a start with no saved rules waits for an xDS server that has neither answered nor failed.
const xdsWait = 3 * time.Second

func (a *Agent) followXDS() {
	a.xds = xds.Start(a.config.XDS, a.follower.Offer, a.log)
	if a.rules.Load() == nil {
		select {
		case <-a.xds.Tried():
		case <-time.After(xdsWait):
		}
	}
}

func (a *Agent) askCatalog(ctx context.Context, subject string, data []byte) ([]byte, error) {
	return a.catalogLink.Request(ctx, subject, data)
}

func (a *Agent) followLedger(ctx context.Context) (err error) {
	if a.catalog == nil {
		return nil
	}
	c := &a.config
	a.catalogLink, err = bus.Open(bus.Config{
		NATS: c.NATS, Name: c.Name + " (rules)", Inbox: c.Prefix.CatalogInbox(), Logger: a.log, Quiet: true, // the uplink logs the state of the same link
		Subscriptions: []bus.Subscription{{Subject: c.Prefix.CatalogChanges(), Hear: a.catalog.HearChange, MaxMessages: maxChanges, MaxBytes: maxChangeBytes}},
	})
	if err == nil {
		a.loops.Go(func() { a.catalog.Run(ctx, a.catalogLink.Connected) })
	}
	return err
}

// awaitCatalog keeps a new agent from holding paying clients to the default limit, if the ledger is there to ask.
func (a *Agent) awaitCatalog(ctx context.Context) error {
	if a.catalog != nil {
		awaitQuotas := a.learnQuotas(ctx)
		if a.stats().Heard {
			a.awaitPlans(ctx)
			awaitQuotas()
		}
	}
	if a.rules.Load() == nil && a.xds != nil {
		a.log.Warn("no rules, so every check is an error until the xDS server has sent a good set for --xds-node")
	} else if a.rules.Load() == nil {
		a.log.Warn("no rules, so every check is an error; name a file or folder with --rules, or with --nats push a set to the ledger")
	}
	return nil
}

// ledgerAway is more patient than an outage, as a large pull can hold up the ledger's replies.
func (a *Agent) ledgerAway() bool { return a.stats().FlushLag.Duration() > ledgerSilence }

func (a *Agent) awaitPlans(ctx context.Context) {
	pollFor(ctx, catalogWait, func() bool { return a.catalog.Loaded() || a.ledgerAway() })
	if !a.catalog.Loaded() {
		a.log.Warn("starting without the ledger's latest rules, plans and overrides, which are still on their way")
	}
}

// Reload reads the rules' path and the key file now. What is refused leaves the last good one in force.
func (a *Agent) Reload() {
	a.keys.Reload()
	if a.follower != nil {
		a.follower.Reload()
	}
}

func (a *Agent) setRules(set *rules.Set) {
	defer func() { a.engine.SetLimits(a.world.now(), set.PolicyOf) }() // once requests meet the new set
	if old := a.rules.Load(); old != nil && old.Version() == set.Version() {
		a.rules.Store(set) // only plans or overrides have changed
		return
	}
	a.metrics.setRules(set)
	a.noteMetering(set)
	a.engine.SetRules(set.Names())
	a.engine.SetWeights(a.world.now(), set.Weights())
	a.rules.Store(set)
	if a.unlisted(set) {
		a.log.Warn("this region is not in the rules' regions, so it has the smallest weight",
			"region", a.self.Region, "listed", slices.Sorted(maps.Keys(set.Weights())))
	}
	a.rulesLoaded.Add(1)
}

func (a *Agent) noteRefusal(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rulesError = err
	if err != nil {
		a.rulesRefusals.Add(1)
	}
}

// unlisted reports whether the rules weigh regions, but not this one. Without a ledger weights do nothing.
func (a *Agent) unlisted(set *rules.Set) bool {
	_, listed := set.Weights()[a.self.Region]
	return !listed && len(set.Weights()) > 0 && a.config.NATS.Given()
}
