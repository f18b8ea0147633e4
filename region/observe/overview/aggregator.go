package overview

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// watchFor is how long after the last look an agent goes on asking.
	watchFor = 10 * time.Second
	// maxWatchers are answered at a time, so that looking at every agent is not quadratic. Others show only themselves.
	maxWatchers = 8
	// watcherPatience is how long a watcher keeps its place without asking. It exceeds the longest interval.
	watcherPatience = 15 * time.Second
	// resendSeconds are sent again with each report, to make up for a lost one.
	resendSeconds = 2
	// defaultWait covers a round trip through NATS between two far regions.
	defaultWait = 600 * time.Millisecond
)

// Config connects an aggregator to its agent.
type Config struct {
	Prefix   wire.Prefix
	Boot     int64
	Recorder *Recorder
	// Now is by the ledger's clock, so that all agents' seconds line up.
	Now  func() time.Time
	Self func() Self
	// Inspect returns the state of a bucket that is decided at this agent.
	Inspect func(key string) (BucketState, bool)
	// Shares returns those of at most MaxFairBuckets that are decided at this agent.
	Shares  func() map[string]wire.Shares
	Publish bus.Publisher
	// Wait is how long answers may take. The default is 600 ms.
	Wait time.Duration
}

// Self is what an agent knows without asking.
type Self struct {
	Agent
	// Set is nil until there are rules.
	Set *rules.Set
	// Members are those that gossip has alive, and Regions those that the ledger last listed.
	Members []Name
	Regions []wire.Region
}

// A Name identifies an agent across its starts.
type Name struct{ Region, Name string }

// An Aggregator answers for its agent's traffic, and while it is looked at, asks for the fleet's.
// It is safe for concurrent use.
type Aggregator struct {
	config Config

	mu     sync.Mutex
	serial int64
	// watchers are the agents that are being answered, by boot.
	watchers map[int64]watcher
	// watch is nil while nobody looks.
	watch   *watch
	lookups map[int64][]BucketState
}

type watcher struct {
	serial, sentThrough int64
	heardAt             time.Time
}

// A watch lasts for as long as somebody looks at this agent.
type watch struct {
	*fleet
	serial            int64
	lookedAt, askedAt time.Time
	// asked is the last second that was asked for, and settled the last that all have had time to report.
	asked, settled int64
	// filled is closed once the first answers have had time to come.
	filled chan struct{}
}

// NewAggregator returns an aggregator. Its agent must call Tick, and subscribe to its Subscriptions.
func NewAggregator(config Config) *Aggregator {
	config.Wait = cmp.Or(config.Wait, defaultWait)
	config.Recorder.roll(config.Now().Unix())
	return &Aggregator{config: config, watchers: map[int64]watcher{}, lookups: map[int64][]BucketState{}}
}

// Subscriptions returns what the aggregator must hear. Beyond their bounds messages are dropped, and later ones make up for them.
func (a *Aggregator) Subscriptions() []bus.Subscription {
	return []bus.Subscription{
		{Subject: askSubject(a.config.Prefix), Hear: a.hearAsk, MaxMessages: 4 * maxWatchers, MaxBytes: 1 << 20},
		{Subject: answerSubject(a.config.Prefix, a.config.Boot), Hear: a.hearAnswer, MaxMessages: 2 * maxAgents, MaxBytes: 32 << 20},
	}
}

// Tick closes the second that is over, and asks the fleet if that is due.
func (a *Aggregator) Tick() {
	now := a.config.Now()
	a.config.Recorder.roll(now.Unix())
	a.mu.Lock()
	w := a.watch
	a.mu.Unlock()
	if w == nil {
		return
	}
	connected := a.config.Self().Ledger == uplink.Connected
	a.mu.Lock()
	if clockWasSet := w.askedAt.Sub(now) > time.Second; !connected || clockWasSet || now.Sub(w.lookedAt) > watchFor {
		a.watch, w = nil, nil
	}
	due := w != nil && w.from != 0 && now.Unix()-w.askedAt.Unix() >= w.intervalSeconds()
	a.mu.Unlock()
	if due {
		a.ask(w, true)
	}
}

// ask asks every agent for its report, unless too many others are watching.
func (a *Aggregator) ask(w *watch, withSeconds bool) {
	now := a.config.Now()
	a.mu.Lock()
	w.forget(now)
	message := ask{Version: messageVersion, From: a.config.Boot, Serial: w.serial, OneIn: w.subset.oneIn}
	if withSeconds {
		message.Depth = w.depth()
		w.from = cmp.Or(w.from, now.Unix()-message.Depth)
		w.settled, w.asked, w.askedAt = cmp.Or(w.asked, now.Unix()-1), now.Unix()-1, now
	}
	a.forgetWatchers(now)
	welcome := a.hasRoomFor(a.config.Boot)
	a.mu.Unlock()
	if welcome {
		_ = a.config.Publish(askSubject(a.config.Prefix), wire.EncodeJSON(message)) // the next one makes up for it
	}
}

func (a *Aggregator) forgetWatchers(now time.Time) {
	maps.DeleteFunc(a.watchers, func(_ int64, w watcher) bool { return now.Sub(w.heardAt).Abs() > watcherPatience })
}

// hasRoomFor holds for the asker as for the asked, since every agent hears every ask.
func (a *Aggregator) hasRoomFor(boot int64) bool {
	_, known := a.watchers[boot]
	return known || len(a.watchers) < maxWatchers
}

func (a *Aggregator) hearAsk(data []byte) error {
	var asked ask
	if err := wire.DecodeJSON(data, &asked, &asked.Version, messageVersion); err != nil {
		return err
	}
	reply := answer{Version: messageVersion, Serial: asked.Serial}
	if len(asked.Keys) > 0 {
		reply.States = a.inspect(asked.Keys)
	} else {
		reply.Report = a.reportFor(&asked)
	}
	if reply.Report != nil || len(reply.States) > 0 {
		_ = a.config.Publish(answerSubject(a.config.Prefix, asked.From), encodeWithin(reply, maxAnswerBytes)) // the asker will ask again
	}
	return nil
}

// reportFor returns nil if there are too many watchers, or if this agent is not among those asked. It is called from one goroutine.
func (a *Aggregator) reportFor(asked *ask) *report {
	now := a.config.Now()
	a.mu.Lock()
	a.forgetWatchers(now)
	w, welcome := a.watchers[asked.From], a.hasRoomFor(asked.From)
	a.mu.Unlock()
	if !welcome {
		return nil
	}
	if w.serial != asked.Serial {
		w = watcher{serial: asked.Serial}
	}
	var r *report
	if (subset{asked.From, asked.OneIn}).has(a.config.Boot) {
		r = &report{Boot: a.config.Boot, Agent: a.config.Self().Agent}
	}
	if r != nil && asked.Depth > 0 {
		a.fill(r, now, max(w.sentThrough-resendSeconds, now.Unix()-1-min(asked.Depth, historySeconds)))
		w.sentThrough = r.Through
	}
	w.heardAt = now
	a.mu.Lock()
	a.watchers[asked.From] = w
	a.mu.Unlock()
	return r
}

func (a *Aggregator) fill(r *report, now time.Time, after int64) {
	recorder := a.config.Recorder
	recorder.roll(now.Unix())
	r.Seconds, r.Through = recorder.since(after)
	r.Hitters = recorder.heaviest(reportKeys)
	r.Shares = a.config.Shares()
}

func (a *Aggregator) hearAnswer(data []byte) error {
	var heard answer
	if err := wire.DecodeJSON(data, &heard, &heard.Version, messageVersion); err != nil {
		return err
	}
	now := a.config.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	if w := a.watch; heard.Report != nil && w != nil && w.serial == heard.Serial {
		w.hear(now, heard.Report)
	}
	if found, open := a.lookups[heard.Serial]; open && len(found) < maxStates {
		a.lookups[heard.Serial] = append(found, heard.States[:min(len(heard.States), maxLookupKeys)]...)
	}
	return nil
}

// look keeps the watch going, or begins one, and waits for its first answers.
func (a *Aggregator) look(ctx context.Context) *watch {
	a.mu.Lock()
	if a.watch == nil {
		a.serial++
		a.watch = &watch{fleet: newFleet(a.config.Boot), serial: a.serial, filled: make(chan struct{})}
		go a.begin(a.watch)
	}
	w := a.watch
	w.lookedAt = a.config.Now()
	a.mu.Unlock()
	select {
	case <-w.filled:
	case <-ctx.Done():
	}
	return w
}

// begin counts the agents before it asks for their history, so that the answers fit in memory.
func (a *Aggregator) begin(w *watch) {
	defer close(w.filled)
	for _, withSeconds := range []bool{false, true} {
		a.ask(w, withSeconds)
		time.Sleep(a.config.Wait)
	}
}

// View returns the fleet while the ledger is reachable, and else this agent. Its traffic is that
// of the named rule or, with no name, of all requests. After a quiet spell it waits for answers.
func (a *Aggregator) View(ctx context.Context, rule string) View {
	self := a.config.Self()
	crowded := false
	if self.Ledger == uplink.Connected {
		w := a.look(ctx)
		now := a.config.Now()
		a.mu.Lock()
		// An agent hears its own report through NATS, so without that it hears nobody's.
		own := w.agents[a.config.Boot]
		if own != nil && own.through > 0 && now.Sub(own.heardAt) <= w.patience() {
			defer a.mu.Unlock()
			through := w.settled
			if now.Sub(w.askedAt) >= a.config.Wait {
				through = w.asked
			}
			return w.view(now, &self, ScopeFleet, through, rule)
		}
		a.forgetWatchers(now)
		crowded = !a.hasRoomFor(a.config.Boot)
		a.mu.Unlock()
	}
	now, alone := a.config.Now(), newFleet(a.config.Boot)
	r := &report{Boot: a.config.Boot, Agent: self.Agent}
	a.fill(r, now, 0)
	alone.hear(now, r)
	view := alone.view(now, &self, ScopeAgent, r.Through, rule)
	view.Problems = append(explainScope(&self, crowded), view.Problems...)
	return view
}
