// Package gossip tells an agent which other agents are alive, and where to reach them.
//
//	pool, err := gossip.Start(gossip.Config{
//		Self:     gossip.Member{Name: "edge-1", Region: "eu", Peer: ":7947", Boot: boot},
//		Bind:     ":7946",
//		Seeds:    []string{"agents.internal:7946"},
//		OnChange: func(left, joined []gossip.Member) { ... },
//	})
//	defer pool.Close()
//
// A partition looks the same as a crash, so the list is a hint for routing and never grounds for a limit.
package gossip

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/quotasync/quotasync/sync/keyring"
)

const (
	// firstJoinWait bounds how long silent seeds can delay an agent's start.
	firstJoinWait = time.Second
	// gossipInterval is the longest that news waits at each hop.
	gossipInterval = 500 * time.Millisecond
	// leaveWait bounds the goodbye, and covers a round of gossip. Members that miss it notice as they would a crash.
	leaveWait = gossipInterval + 100*time.Millisecond
)

// Config says who an agent is and how it finds the others.
type Config struct {
	// Self is this agent. A wildcard host in its Peer is replaced by the advertised address.
	Self Member
	// Bind is the HOST:PORT to gossip on, over TCP and UDP. Port 0 picks a free one.
	Bind string
	// Advertise, if set, is the HOST or HOST:PORT at which others reach Bind. By default it is
	// Bind itself or, for a wildcard, this machine's first private address.
	Advertise string
	// Seeds are the HOST:PORT of other agents. A host name may have many addresses, or none yet.
	Seeds []string
	// Known are the addresses of members that are joined once, at the start.
	Known []string
	// Keys, if set, encrypts all gossip, and shuts out whoever has none of them.
	Keys *keyring.Ring
	// OnRefusal, if set, is told of each packet, stream or member that has a wrong key or cannot be read.
	OnRefusal func()
	// OnChange, if set, is told who left and who joined: first before Start returns, when this agent is
	// among the latter. One that restarted is in both. Calls never overlap, and changes during one are
	// merged. It must not call Close.
	OnChange func(left, joined []Member)
	// Logger defaults to slog's.
	Logger *slog.Logger
}

// A Membership is one agent's part in a gossip pool. Its methods are safe for concurrent use.
type Membership struct {
	self     Member
	addr     netip.AddrPort
	port     uint16
	list     *memberlist.Memberlist
	table    *memberTable
	log      *slog.Logger
	stop     context.CancelFunc
	running  sync.WaitGroup
	shutDown sync.Once
}

// Start listens, and waits up to a second for the seeds. Seeds that do not answer are not an
// error: the pool keeps trying them until Close.
func Start(config Config) (*Membership, error) {
	return start(config, func(t *memberlist.NetTransport) memberlist.Transport { return t })
}

// start lets tests put a faulty network under memberlist.
func start(config Config, network func(*memberlist.NetTransport) memberlist.Transport) (_ *Membership, err error) {
	seeds, err := parseSeeds(config.Seeds)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	m := &Membership{self: config.Self, log: cmp.Or(config.Logger, slog.Default()), stop: stop}
	refusals := newRefusals(m.log, config.OnRefusal)
	libraryLog := log.New(&logBridge{log: m.log, refusals: refusals, closed: ctx.Done()}, "", 0)
	transport, bound, err := listen(config.Bind, libraryLog)
	if err != nil {
		stop()
		return nil, err
	}
	defer func() {
		if err != nil {
			stop()
			_ = transport.Shutdown()
		}
	}()
	m.port = bound.Port()
	if m.addr, err = advertisedAddr(bound, config.Advertise); err != nil {
		return nil, err
	}
	if m.self.Peer, err = advertisedPeer(m.self.Peer, m.addr.Addr()); err != nil {
		return nil, err
	}
	meta, err := encodeMetadata(m.self, time.Now())
	if err != nil {
		return nil, err
	}

	settings := timings()
	// memberlist refuses a known name at a new address, so each start has its own.
	settings.Name = m.self.Name + "/" + rand.Text()[:10]
	m.table = newMemberTable(settings.Name, refusals)
	settings.AdvertiseAddr, settings.AdvertisePort = m.addr.Addr().String(), int(m.addr.Port())
	settings.Transport, settings.Logger = network(transport), libraryLog
	settings.Keyring = followKeys(config.Keys)
	if settings.Keyring != nil {
		settings.Transport = guardVersion(settings.Transport, libraryLog)
	}
	settings.Delegate, settings.Events = metadataDelegate(meta), m.table
	if m.list, err = memberlist.Create(settings); err != nil {
		return nil, fmt.Errorf("start gossip on %s: %w", config.Bind, err)
	}

	joiner := newJoiner(m, seeds)
	m.introduce(ctx, config.Known)
	joiner.trySeeds(ctx)
	m.report(config.OnChange)
	m.running.Go(func() { m.run(ctx, joiner, config.OnChange) })
	return m, nil
}

// timings drop a dead member in about 4 s: two until a probe has found it silent, then 2 s
// (2.6 s among 20, 4.6 s among 200) in which it may object. Requests do not wait for that:
// the engine fails over as soon as a peer does not answer.
func timings() *memberlist.Config {
	c := memberlist.DefaultLANConfig()
	c.ProbeInterval = time.Second
	c.ProbeTimeout = 350 * time.Millisecond // above a round trip between continents
	c.SuspicionMult = 2
	// By default a member that nobody confirms, or that doubts itself, waits many times longer.
	c.SuspicionMaxTimeoutMult = 1
	c.AwarenessMaxMultiplier = 2
	// Waking is most of what an idle agent costs. So news goes out seldom and to many, in step with the probes.
	c.GossipInterval, c.GossipNodes = gossipInterval, 8
	// Compressing clears 64 KiB of tables for each ping. What others compress is still read.
	c.EnableCompression = false
	c.PushPullInterval = 10 * time.Second // repairs what gossip missed
	c.TCPTimeout = 2 * time.Second
	return c
}

// Self returns this agent as the others see it.
func (m *Membership) Self() Member { return m.self }

// Addr returns the advertised gossip address, which others can use as a seed.
func (m *Membership) Addr() string { return m.addr.String() }

// Close tells the others that this agent is leaving, and stops. OnChange is not called afterwards.
func (m *Membership) Close() { m.end(true) }

func (m *Membership) end(goodbye bool) {
	m.shutDown.Do(func() {
		m.stop()
		m.running.Wait()
		if goodbye {
			if err := m.list.Leave(leaveWait); err != nil {
				m.log.Debug("not every member was told of the leave", "error", err)
			}
		}
		_ = m.list.Shutdown() // it only logs its errors
	})
}

// run reports changes, and looks for missing members, until ctx ends.
func (m *Membership) run(ctx context.Context, joiner *joiner, onChange func(left, joined []Member)) {
	interval := joiner.interval(time.Now())
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-m.table.changed:
			m.report(onChange)
		case <-ticker.C:
			if joiner.hasTurn() {
				joiner.refreshSeeds(ctx)
				joiner.round(ctx, time.Now())
			}
		case <-ctx.Done():
			return
		}
		if next := joiner.interval(time.Now()); next != interval {
			interval = next
			ticker.Reset(interval)
		}
	}
}

func (m *Membership) report(onChange func(left, joined []Member)) {
	left, joined := m.table.takeChanges()
	m.logEach("member left", left)
	m.logEach("member joined", joined)
	if onChange != nil && len(left)+len(joined) > 0 {
		onChange(left, joined)
	}
}

func (m *Membership) logEach(event string, members []Member) {
	for _, member := range members {
		if member != m.self {
			m.log.Info(event, "member", member.Name, "member_region", member.Region, "peer", member.Peer)
		}
	}
}
