// Package follow keeps an agent in step with the rule set, plans and overrides in the ledger.
//
//	follower := follow.New(follow.Config{Client: client, OnChange: agent.SetRules, OnEntry: uplink.SetEntry})
//	go follower.Run(ctx, link.Connected)
//
// A broadcast tells it of each change at once. Every reply to a heartbeat has the hub's mark, and if that is not
// its own it checks in. So it catches up after a gap, and puts back what Redis has lost.
package follow

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/catalog"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// maxChanges broadcasts may wait. Beyond them one is dropped, which is a gap.
	maxChanges = 256
	// retryEvery is how soon a check-in is tried again while NATS is away, which costs nothing.
	retryEvery = 20 * time.Millisecond
	// firstPulls is how many may fail before a start goes on without. A change in mid-pull fails one.
	firstPulls = 3
	// A pull of largePull more clients leaves as much garbage as it keeps, which an idle agent would hold for minutes.
	largePull = 100_000
)

// Config describes a Follower.
type Config struct {
	// Client is an agent's.
	Client *catalog.Client
	// Region, Name, ID and Release are how commands list the agent.
	Region, Name, ID, Release string
	// OwnRules is set if the rules come from SetOwnRules, and only plans and overrides from the ledger.
	OwnRules bool
	// StateDir, if set, keeps everything for a start at which the ledger is away.
	StateDir string
	// OnChange gets the rules with their plans and overrides. Calls never overlap, and must not call the Follower.
	OnChange func(*rules.Set)
	// OnEntry gets what the roster is to say of the agent, whenever that may have changed.
	OnEntry func([]byte)
	// Now is the host's clock, and defaults to time.Now.
	Now func() time.Time
	// Logger defaults to slog's.
	Logger *slog.Logger
}

// A Follower is an [uplink.Catalog]. Its methods are safe for concurrent use, but calls of Work must not overlap.
type Follower struct {
	config Config
	log    *slog.Logger
	held   *held
	// cache is nil without a StateDir.
	cache *cache

	puller  catalog.Puller
	changes chan catalog.Change
	// early are changes that came before one that they follow. They are kept until the check-in that this causes.
	early []catalog.Change
	// wake says that there is work, and checkDue that a check-in is part of it.
	wake              chan struct{}
	checkDue, working atomic.Bool
	// loaded is as Loaded describes. failedPulls counts those before it.
	loaded        atomic.Bool
	failedPulls   int
	trouble, loss bus.Episode

	// announcing keeps the calls of OnEntry in order.
	announcing sync.Mutex
	// mu guards what Compare needs. It is never held for long, as held's lock may be.
	mu    sync.Mutex
	entry catalog.Entry
	// changedAt is when the entry's mark last changed, and askedAt when a check-in was last asked for or ended.
	changedAt, askedAt time.Time
	failed             bool
	// sealKey is the hub's, as of the last check-in.
	sealKey int64
}

// New puts in force what StateDir has. It does not connect.
func New(config Config) *Follower {
	log := cmp.Or(config.Logger, slog.Default())
	if config.Now == nil {
		config.Now = time.Now
	}
	f := &Follower{
		puller: catalog.Puller{Client: config.Client},
		config: config, log: log, changes: make(chan catalog.Change, maxChanges), wake: make(chan struct{}, 1),
		held: &held{log: log, now: config.Now, ownRules: config.OwnRules, onChange: config.OnChange, snapshot: new(catalog.Snapshot), good: new(catalog.Snapshot)},
	}
	if config.StateDir != "" {
		f.cache = newCache(config.StateDir, log)
		if cached := f.cache.load(); cached != nil {
			f.held.adopt(cached)
		}
	}
	f.announce()
	f.Resync()
	return f
}

// SetOwnRules puts a set in force, with the plans and overrides.
func (f *Follower) SetOwnRules(set *rules.Set) {
	f.held.setOwnRules(set)
	f.announce()
	f.Resync() // which gives the hub their outline
}

// Resync asks for a check-in.
func (f *Follower) Resync() {
	f.checkDue.Store(true)
	signal(f.wake)
}

// Compare asks for a check-in if the hub's mark is not this agent's, or if one is due for another reason.
func (f *Follower) Compare(ledgerNow time.Time, mark *wire.CatalogMark) {
	f.held.trimClock(ledgerNow)
	f.mu.Lock()
	defer f.mu.Unlock()
	now, self := f.config.Now(), f.entry.Agent
	switch {
	case f.working.Load(), now.Sub(f.askedAt) < catalog.CheckInEvery:
		return
	case mark == nil, f.failed, f.held.clockIsOff(ledgerNow):
	case self.OwnRules != "" && now.Sub(f.askedAt) > catalog.OutlineLife/2:
	case mark.SealKey != f.sealKey:
		f.sealKey = mark.SealKey
	case self.Mark == catalog.Mark{Born: mark.Born, Stamp: mark.Stamp}:
		return
	case now.Sub(f.changedAt) < catalog.CheckInEvery: // the worker may have read its mark before that change
		return
	}
	f.askedAt = now
	f.Resync()
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// HearChange takes a broadcast. It asks for a check-in in place of a change that it cannot read or keep.
func (f *Follower) HearChange(data []byte) error {
	change, err := catalog.DecodeChange(data)
	if err == nil {
		select {
		case f.changes <- change:
			signal(f.wake)
			return nil
		default:
		}
	}
	f.Resync()
	return err
}

// Run does the work as it comes, while NATS is connected, and keeps StateDir current. It returns once ctx
// has ended and all is saved.
func (f *Follower) Run(ctx context.Context, connected func() bool) {
	var saving sync.WaitGroup
	defer saving.Wait()
	if f.cache != nil {
		saving.Go(func() { f.cache.keep(ctx, f.held.lastGood) })
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.wake:
		}
		if connected() {
			f.Work(ctx)
		} else {
			time.AfterFunc(retryEvery, func() { signal(f.wake) })
		}
	}
}

// Busy reports whether Work has anything to do.
func (f *Follower) Busy() bool { return len(f.changes) > 0 || f.checkDue.Load() }

// Work applies the changes that have been heard, and checks in if that is due.
func (f *Follower) Work(ctx context.Context) {
	f.working.Store(true)
	defer f.working.Store(false)
	for f.Busy() && ctx.Err() == nil {
		if len(f.changes) > 0 {
			f.apply(ctx)
		} else {
			f.checkDue.Store(false)
			f.note(ctx, f.checkIn(ctx))
		}
		f.announce()
	}
}

// apply takes the waiting changes that follow what is held, all at once, so that a burst costs one fetch at most. A check-in fills any gap.
func (f *Follower) apply(ctx context.Context) {
	from := f.held.current()
	var run []catalog.Change
	reached, latest := from.Head.Mark, from.Head.Mark
	waiting := f.early
	for f.early = nil; len(f.changes) > 0 && len(waiting) < 2*maxChanges; {
		waiting = append(waiting, <-f.changes)
	}
	// Those of two workers may have crossed.
	slices.SortStableFunc(waiting, func(a, b catalog.Change) int { return cmp.Compare(a.Mark.Stamp, b.Mark.Stamp) })
	for _, change := range waiting {
		latest = change.Mark
		if change.After == reached {
			run, reached = append(run, change), change.Mark
		} else if change.Mark.Stamp > reached.Stamp && len(f.early) < maxChanges {
			f.early = append(f.early, change)
		}
	}
	if len(run) > 0 {
		next, err := f.puller.Apply(ctx, from, run...)
		if err == nil {
			next = next.WithSeal(run[len(run)-1].Seal)
		}
		f.note(ctx, f.adopt(next, err))
	}
	if f.held.current().Head.Mark != latest {
		f.checkDue.Store(true)
	}
}

func (f *Follower) checkIn(ctx context.Context) error {
	self, own := f.describe()
	head, now, err := f.puller.Client.CheckIn(ctx, self, func() []byte { return own.Outline().Data })
	if err == nil {
		f.held.setClock(now)
		if err = f.catchUp(ctx, self.Agent, head); err != nil {
			f.failedPulls++
		}
	} else {
		f.failedPulls = firstPulls // the ledger is away
	}
	f.early = nil
	if err == nil || f.failedPulls >= firstPulls {
		f.loaded.Store(true)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.askedAt, f.failed = f.config.Now(), err != nil
	return err
}

// catchUp brings this agent and the ledger in step.
func (f *Follower) catchUp(ctx context.Context, self catalog.Agent, head catalog.Head) error {
	before := f.held.current()
	if len(f.early) > 0 { // the missing one has most often come by now, which spares a pull of many round trips
		f.apply(ctx)
	}
	from := f.held.current()
	switch {
	case from.Head.Supersedes(head.Mark) && !before.Head.Supersedes(head.Mark):
		return nil
	case head.Mark == from.Head.Mark && head.Seal != "":
		return f.adopt(from.WithSeal(head.Seal), nil)
	case head.Mark == from.Head.Mark:
		return nil
	case from.Head.Supersedes(head.Mark):
		if f.loss.Begins(time.Now()) {
			f.log.Warn("the ledger has lost rules, plans or overrides; they stay in force here, and are being put back")
		}
		return f.puller.Client.Offer(ctx, self, from)
	case from.Head.Stamp > 0 && from.Head.Born != head.Born:
		f.log.Warn("the ledger's rules, plans and overrides were begun anew, and replace those held here")
	}
	return f.adopt(f.puller.Pull(ctx, from, head))
}

func (f *Follower) describe() (_ catalog.Entry, own *rules.Set) {
	self, own := f.held.describe()
	self.Agent.Region, self.Agent.Name, self.Agent.ID, self.Heartbeats = f.config.Region, f.config.Name, f.config.ID, true
	self.Agent.Profiles, self.Agent.Release = true, f.config.Release
	return self, own
}

// announce brings the roster entry up to date.
func (f *Follower) announce() {
	f.announcing.Lock()
	defer f.announcing.Unlock()
	self, _ := f.describe()
	f.mu.Lock()
	if self.Agent.Mark != f.entry.Agent.Mark {
		f.changedAt = f.config.Now()
	}
	f.entry = self
	f.mu.Unlock()
	f.config.OnEntry(self.Encode())
}

func (f *Follower) adopt(next *catalog.Snapshot, err error) error {
	if err != nil {
		return err
	}
	before := f.held.current().Head
	f.held.adopt(next)
	if f.cache != nil {
		signal(f.cache.due)
	}
	if next.Head.Assignments()+next.Head.Profiles() > before.Assignments()+before.Profiles()+largePull {
		debug.FreeOSMemory()
	}
	return nil
}

// note logs what an outage does not explain.
func (f *Follower) note(ctx context.Context, err error) {
	away := errors.Is(err, bus.ErrDown) || errors.Is(err, bus.ErrNoAnswer)
	if err != nil && !away && ctx.Err() == nil && f.trouble.Begins(time.Now()) {
		f.log.Warn("cannot keep rules, plans and overrides in step with the ledger; will keep trying", "error", err)
	}
}

// Loaded reports whether the follower has had all that the ledger holds, or has found that it cannot get it now.
func (f *Follower) Loaded() bool { return f.loaded.Load() }

// Status describes what is in force.
func (f *Follower) Status() Status { return f.held.status() }

// Leave changes the rules no more, and has the roster tell commands not to wait for this agent. It returns that entry.
func (f *Follower) Leave() catalog.Entry {
	f.held.close()
	f.announce()
	self, _ := f.describe()
	return self
}
