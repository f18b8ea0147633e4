// Package transport carries local leases and handovers between the agents of one region, over TCP.
//
//	transport := transport.Serve(listener, transport.Config{Boot: boot, Region: "eu", Prefix: prefix,
//		OnMessage: hear, OnDown: passOver})
//	defer transport.Close()
//	transport.SetPeers(map[int64]string{otherBoot: "10.0.0.2:7947"})
//	transport.Send(otherBoot, &wire.PeerMessage{Ping: now})
//
// A peer hears messages in the order sent, and none twice. A broken connection loses those in flight.
package transport

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/quotasync/quotasync/sync/keyring"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// maxQueued bounds the bytes that wait for one peer. At the bound its connection is dropped.
	maxQueued = 16 << 20
	// maxInbound bounds the connections that others have opened. Further ones are closed at once.
	maxInbound = 1024
	// redialDelay is the pause after a failed connection.
	redialDelay = 50 * time.Millisecond
	// closeWait is how long Close gives the peers to read the last messages.
	closeWait = 2 * time.Second
)

// Config says who an agent is, and what to do with what it hears.
type Config struct {
	Boot int64
	// Region and Prefix must be a peer's too, or it is refused.
	Region string
	Prefix wire.Prefix
	// Keys, if set, puts every connection in TLS, and shuts out whoever has none of them.
	Keys *keyring.Ring
	// OnMessage gets each peer's messages one at a time, and may keep them. It may call Send.
	OnMessage func(from int64, message *wire.PeerMessage)
	// OnDown is told that a connection broke or was refused. It may call Send, and Send never calls it.
	OnDown func(boot int64)
	// Logger defaults to slog's.
	Logger *slog.Logger
}

// Stats describes a transport's connections.
type Stats struct {
	Open int
	// Broken counts the calls of OnDown, Refused the connections of strangers and those over the
	// bound, and BadMessages the messages that could not be decoded.
	Broken, Refused, BadMessages int64
}

// A Transport is one agent's connections to its peers. It is safe for concurrent use.
type Transport struct {
	config   Config
	log      *slog.Logger
	listener net.Listener
	running  sync.WaitGroup
	// greeting ends at Close, and with it the connections that have not said who they are.
	greeting     context.Context
	stopGreeting context.CancelFunc
	// open ends closeWait later, and with it all the others.
	open   context.Context
	cutOff context.CancelFunc
	// warnings and refusals are apart, so that neither hides the other.
	warnings, refusals rate.Sometimes
	// identity is nil without keys.
	identity atomic.Pointer[identity]

	// inbound is what maxInbound bounds, and the others are for [Stats].
	inbound, connected, broken, refused, badMessages atomic.Int64

	mu     sync.Mutex
	peers  map[int64]*peer
	sent   uint64
	closed bool
}

// A peer is one start of another agent. It is forgotten once it has no address and no connection.
type peer struct {
	boot int64
	// addr is empty unless the peer is a member.
	addr string
	// in is the connection that the peer opened. out is the one that all sending
	// keeps to until it ends, and may be the same.
	in, out  *conn
	redialAt time.Time

	hearing sync.Mutex
	// heard is the last message's number. A connection that was replaced may still deliver earlier ones.
	heard uint64
}

// Serve takes connections from the peer port, until Close closes it.
func Serve(listener net.Listener, config Config) *Transport {
	t := &Transport{
		config: config, log: cmp.Or(config.Logger, slog.Default()), listener: listener,
		warnings: rate.Sometimes{Interval: 10 * time.Second}, refusals: rate.Sometimes{Interval: 10 * time.Second}, peers: map[int64]*peer{},
	}
	t.open, t.cutOff = context.WithCancel(context.Background())
	t.greeting, t.stopGreeting = context.WithCancel(t.open)
	config.Keys.Follow(t.setKeys)
	t.running.Go(t.acceptAll)
	return t
}

// Addr returns the HOST:PORT that the transport listens on.
func (t *Transport) Addr() string { return t.listener.Addr().String() }

// SetPeers gives the address of each of the region's other members, by boot id. It connects to
// new ones ahead of need, and hangs up on those that have gone.
func (t *Transport) SetPeers(addrs map[int64]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return
	}
	for boot, p := range t.peers {
		if p.addr != "" && addrs[boot] == "" {
			t.dismiss(p)
		}
	}
	for boot, addr := range addrs {
		p := t.peer(boot)
		p.addr = addr
		t.route(p)
	}
}

// Send queues a message and never blocks. It drops one for an agent that is neither a member nor connected.
func (t *Transport) Send(boot int64, message *wire.PeerMessage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peers[boot]
	if p == nil {
		return
	}
	c := t.route(p)
	if c == nil || c.ctx.Err() != nil {
		return
	}
	t.sent++
	c.queue = appendMessage(c.queue, t.sent, message)
	if len(c.queue) > maxQueued {
		c.queue = nil
		c.abort(errBacklog)
	}
	c.signal()
}

// Stats returns the present counts.
func (t *Transport) Stats() Stats {
	return Stats{Open: int(t.connected.Load()), Broken: t.broken.Load(), Refused: t.refused.Load(), BadMessages: t.badMessages.Load()}
}

// Close writes out what is queued, and gives the peers two seconds to read it.
func (t *Transport) Close() {
	t.mu.Lock()
	t.closed = true
	for _, p := range t.peers {
		t.dismiss(p)
	}
	t.mu.Unlock()
	t.listener.Close()
	t.stopGreeting()
	defer time.AfterFunc(closeWait, t.cutOff).Stop()
	t.running.Wait()
}

// The methods below need t.mu.

func (t *Transport) peer(boot int64) *peer {
	if t.peers[boot] == nil {
		t.peers[boot] = &peer{boot: boot}
	}
	return t.peers[boot]
}

// route returns the connection to send on, and dials if need be. It returns nil if there is no way.
func (t *Transport) route(p *peer) *conn {
	switch {
	case p.out != nil:
	case p.addr == "":
		p.out = p.in
	default:
		c, addr, delay := newConn(t.open, p), p.addr, time.Until(p.redialAt)
		p.out = c
		t.running.Go(func() { t.dial(c, addr, delay) })
	}
	return p.out
}

func (t *Transport) dismiss(p *peer) {
	p.addr = ""
	for _, c := range [...]*conn{p.in, p.out} {
		if c != nil {
			t.retire(c)
		}
	}
	delete(t.peers, p.boot)
}

// retire takes a connection out of use. It writes what it holds, and reads on until the peer
// hangs up: gossip can tell of a leave long before the last handovers have been read.
func (t *Transport) retire(c *conn) {
	if c.retired {
		return
	}
	p := c.peer
	if p.in == c {
		p.in = nil
	}
	if p.out == c {
		p.out = nil
	}
	c.retired = true
	c.signal()
	overdue := time.AfterFunc(transferTimeout, func() { c.abort(nil) })
	context.AfterFunc(c.ctx, func() { overdue.Stop() })
}
