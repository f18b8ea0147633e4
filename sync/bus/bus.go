// Package bus connects to NATS the way that quotasync needs.
//
// The client's defaults give up after two minutes, replay stale messages and take minutes to
// notice a black hole. A [Bus] reconnects for ever, drops what it cannot send now, and
// notices within three seconds. A [Session] serves commands, which ask and exit.
package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// A dead link is noticed on the tick after missedPings have gone unanswered.
	pingEvery   = time.Second
	missedPings = 2
	// ioTimeout bounds a dial, a handshake and a write.
	ioTimeout = 2 * time.Second
	// retryEvery, and as much again at random, separates attempts to connect.
	retryEvery = 100 * time.Millisecond
	// closeTimeout bounds the wait for the server to confirm the last messages.
	closeTimeout = time.Second
)

// ErrDown means that there is no connection to NATS at the moment.
var ErrDown = errors.New("not connected to NATS")

// A Subscription delivers a subject's messages, one at a time, to Hear or else to Handle.
type Subscription struct {
	Subject string
	// Group, if set, is a queue group: each message reaches one of its members. The endpoint's Duty can take it out.
	Group string
	// Hear returns why it cannot read a message, which the bus then counts and logs as bad.
	Hear   func(data []byte) error
	Handle nats.MsgHandler
	// ReplyUnder, if set, starts the only subjects that a request may name for its answer. NATS does not hold
	// a reply subject to the sender's permissions, so it could otherwise have us publish wherever we may.
	ReplyUnder string
	// MaxMessages and MaxBytes bound what waits to be delivered. Beyond them new messages are dropped.
	MaxMessages, MaxBytes int
}

// Config describes a connection.
type Config struct {
	NATS Endpoint
	// Name labels the connection in the server's monitoring.
	Name          string
	Logger        *slog.Logger
	Subscriptions []Subscription
	// Inbox starts the subjects on which answers to Request come.
	Inbox string
	// Quiet leaves the state of the link to another bus of this process. Refusals are still logged.
	Quiet bool
}

// A Bus is a connection that mends itself. It is safe for concurrent use.
type Bus struct {
	config      Config
	servers     servers
	redial      redialer
	dutyChanged chan struct{}
	// conn is nil until it has its subscriptions.
	conn atomic.Pointer[nats.Conn]
	// up mirrors the client's status, which hides behind a lock that is held while it dials.
	up            atomic.Bool
	connects      atomic.Int64
	link, trouble Episode
	// open ends at Close, and stopped is closed once the client has gone.
	open    context.Context
	stop    context.CancelFunc
	stopped chan struct{}
	// waiting has a *context.CancelCauseFunc for each Request in flight, with its subject.
	waiting sync.Map
}

// Open returns at once, and connects in the background. It fails only as [Endpoint.Check] does.
func Open(config Config) (*Bus, error) {
	servers, _, err := config.NATS.resolve()
	if err != nil {
		return nil, err
	}
	config.Logger = cmp.Or(config.Logger, slog.Default()).With("nats", servers.shown)
	b := &Bus{config: config, servers: servers, stopped: make(chan struct{})}
	b.open, b.stop = context.WithCancel(context.Background())
	b.redial.given, b.dutyChanged = servers.addrs, make(chan struct{}, 1)
	config.NATS.Duty.note(b, false)
	go b.keepOpen()
	return b, nil
}

// keepOpen replaces the client whenever it closes itself, as it does on a server's error that it does not know.
func (b *Bus) keepOpen() {
	defer close(b.stopped)
	for again := true; again; again = Pause(b.open, retryEvery) {
		if err := b.serve(); err != nil {
			b.noteDown(nil, err)
		}
	}
}

// serve runs one client until it or the bus is closed.
func (b *Bus) serve() error {
	_, login, err := b.config.NATS.resolve()
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	conn, err := nats.Connect(b.servers.dialed, append(login,
		nats.Name(b.config.Name), nats.Timeout(ioTimeout), nats.CustomInboxPrefix(cmp.Or(b.config.Inbox, "_INBOX")),
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(retryEvery), nats.ReconnectJitter(retryEvery, 5*retryEvery), nats.ReconnectBufSize(-1),
		nats.ReconnectToServer(b.redial.choose),
		nats.PingInterval(pingEvery), nats.MaxPingsOutstanding(missedPings),
		nats.FlusherTimeout(ioTimeout), nats.ReconnectOnFlusherError(),
		nats.ConnectHandler(b.noteUp), nats.ReconnectHandler(b.noteUp),
		nats.DisconnectErrHandler(b.noteDown), nats.ReconnectErrHandler(b.noteDown),
		nats.ErrorHandler(b.noteTrouble), nats.ClosedHandler(func(*nats.Conn) { close(ended) }))...)
	if err != nil {
		return err
	}
	defer func() {
		b.conn.Store(nil)
		b.config.NATS.Duty.note(b, false)
		conn.Close()
		<-ended // the last callback
		b.up.Store(false)
	}()
	held := make([]*nats.Subscription, len(b.config.Subscriptions))
	for {
		onDuty := b.config.NATS.Duty.Excuse() == nil
		if err := b.subscribe(conn, held, onDuty); err != nil {
			return err
		}
		b.conn.Store(conn)
		b.config.NATS.Duty.note(b, onDuty)
		select {
		case <-b.dutyChanged:
		case <-ended:
			return conn.LastError()
		case <-b.open.Done():
			if b.up.Load() {
				_ = conn.FlushTimeout(closeTimeout) // what is lost is lost as in a crash
			}
			return nil
		}
	}
}

// subscribe brings held, which has a place for each of the config's subscriptions, in line with the duty.
func (b *Bus) subscribe(conn *nats.Conn, held []*nats.Subscription, onDuty bool) (err error) {
	joined := false
	for i, s := range b.config.Subscriptions {
		switch wanted := onDuty || s.Group == ""; {
		case wanted && held[i] == nil:
			if held[i], err = conn.QueueSubscribe(s.Subject, s.Group, b.deliver(s)); err == nil {
				joined, err = true, held[i].SetPendingLimits(s.MaxMessages, s.MaxBytes)
			}
		case !wanted && held[i] != nil:
			held[i], err = nil, held[i].Unsubscribe()
		}
		if err != nil {
			return err
		}
	}
	if joined && conn.IsConnected() {
		_ = conn.FlushTimeout(ioTimeout) // so that Connected and the duty's Ready imply that the server has the subscriptions
	}
	return nil
}

func (b *Bus) deliver(s Subscription) nats.MsgHandler {
	return func(msg *nats.Msg) {
		var err error
		switch {
		case s.ReplyUnder != "" && !strings.HasPrefix(msg.Reply, s.ReplyUnder+"."):
			err = fmt.Errorf("it wants its answer on %q, which is not under %s", msg.Reply, s.ReplyUnder)
		case s.Hear != nil:
			err = s.Hear(msg.Data)
		default:
			s.Handle(msg)
		}
		if err != nil {
			b.config.NATS.Tally.BadMessage(b.config.Logger, s.Subject, err)
		}
	}
}

func (b *Bus) noteUp(conn *nats.Conn) {
	b.redial.connected(conn.ConnectedAddr())
	b.connects.Add(1)
	b.up.Store(true)
	b.link.End()
	b.config.NATS.Tally.forget(refusalSlot{bus: b})
	if !b.config.Quiet {
		b.config.Logger.Info("connected to NATS")
	}
}

func (b *Bus) noteDown(conn *nats.Conn, err error) {
	b.up.Store(false)
	b.abandonRequests(ErrDown, func(string) bool { return true })
	b.config.NATS.Tally.forget(refusalSlot{bus: b, subscription: true})
	b.config.NATS.Tally.remember(b, time.Now(), err)
	if b.config.NATS.Tally.noteRefusal(b.config.Logger, err) {
		if conn != nil && b.config.NATS.NKey.Given() {
			conn.Close() // a client keeps its public NKey, and the file may have another by now
		}
	} else if b.open.Err() == nil && !b.config.Quiet && b.link.Begins(time.Now()) {
		b.config.Logger.Warn("no connection to NATS; retrying", "error", cmp.Or(err, ErrDown))
	}
}

func (b *Bus) noteTrouble(_ *nats.Conn, subscription *nats.Subscription, err error) {
	b.config.NATS.Tally.remember(b, time.Now(), err)
	if errors.Is(err, nats.ErrPermissionViolation) {
		b.abandonRequests(err, func(subject string) bool { return strings.Contains(err.Error(), `"`+subject+`"`) })
	}
	if b.config.NATS.Tally.noteRefusal(b.config.Logger, err) || b.config.Quiet || !b.trouble.Begins(time.Now()) {
		return
	}
	logger := b.config.Logger
	if subscription != nil {
		logger = logger.With("subject", subscription.Subject)
	}
	logger.Warn("NATS reported an error", "error", err)
}

// Connected reports whether the link is up. It never blocks.
func (b *Bus) Connected() bool { return b.Conn() != nil }

// Connects counts the times that the link came up. Broadcasts from between two are lost.
func (b *Bus) Connects() int64 { return b.connects.Load() }

// Conn returns the client, or nil while the link is down. It may be replaced, so ask for it at each use.
func (b *Bus) Conn() *nats.Conn {
	if !b.up.Load() {
		return nil
	}
	return b.conn.Load()
}

// Publish sends a message, or fails: nothing is kept for later. On a link that
// has just died it may block for a few seconds. data is not used after the call.
func (b *Bus) Publish(subject string, data []byte) error {
	conn := b.Conn()
	if conn == nil {
		return ErrDown
	}
	err := conn.Publish(subject, data)
	if errors.Is(err, nats.ErrReconnectBufExceeded) || errors.Is(err, nats.ErrConnectionClosed) {
		return ErrDown
	}
	return err
}

// Close sends what was published, and disconnects. It waits no more than closeTimeout for a dead link.
func (b *Bus) Close() {
	b.stop()
	select {
	case <-b.stopped:
	case <-time.After(closeTimeout):
	}
}
