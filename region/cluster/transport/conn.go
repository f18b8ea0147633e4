package transport

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/quotasync/quotasync/region/internal/rawconn"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	dialTimeout = time.Second
	// transferTimeout bounds the wait for a hello, for one write, and for a retired connection's end.
	transferTimeout = 10 * time.Second
	readBuffer      = 32 << 10
	// keptBuffer is the largest write buffer that outlives the burst which grew it.
	keptBuffer = 256 << 10
)

var errBacklog = errors.New("it does not read what it is sent")

// A conn is one connection to a peer, from before it is open. Either side may send on it.
type conn struct {
	peer *peer
	// ctx ends with the connection.
	ctx   context.Context
	abort context.CancelCauseFunc
	wake  chan struct{}

	// The transport's lock guards these.
	queue   []byte
	retired bool
	// proven is the key that the peer showed, if there are keys.
	proven ed25519.PublicKey
}

func newConn(ctx context.Context, p *peer) *conn {
	c := &conn{peer: p, wake: make(chan struct{}, 1)}
	c.ctx, c.abort = context.WithCancelCause(ctx)
	return c
}

func (c *conn) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (t *Transport) dial(c *conn, addr string, delay time.Duration) {
	defer c.abort(nil)
	time.Sleep(delay)
	dialer := net.Dialer{Timeout: dialTimeout}
	raw, err := dialer.DialContext(c.ctx, "tcp", addr)
	if err != nil {
		t.fail(c, err)
		return
	}
	defer raw.Close()
	context.AfterFunc(c.ctx, func() { raw.Close() })
	socket, proven, err := t.secure(c.ctx, rawconn.Wrap(raw), tls.Client)
	if err != nil {
		t.fail(c, err)
		return
	}
	t.noteKey(c, proven)
	// Messages follow without waiting for the peer's hello: ours names the only agent that may take them.
	if err := write(socket, t.hello(c.peer.boot).encode()); err != nil {
		t.fail(c, err)
		return
	}
	t.converse(c, socket, func() error {
		theirs, err := readHello(socket)
		if err != nil {
			return err
		}
		return t.admit(theirs)
	})
}

func (t *Transport) acceptAll() {
	for {
		socket, err := t.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			t.warn("cannot accept on the peer port", "error", err)
			time.Sleep(redialDelay)
			continue
		}
		if t.inbound.Load() >= maxInbound { // only this goroutine raises it
			t.refuse(socket, errors.New("too many connections"))
			socket.Close()
			continue
		}
		t.inbound.Add(1)
		t.running.Go(func() {
			defer t.inbound.Add(-1)
			defer socket.Close()
			t.accept(socket)
		})
	}
}

func (t *Transport) accept(raw net.Conn) {
	spare := context.AfterFunc(t.greeting, func() { raw.Close() })
	var theirs hello
	socket, proven, err := t.secure(t.greeting, rawconn.Wrap(raw), tls.Server)
	if err == nil {
		theirs, err = readHello(socket)
	}
	spared := spare()
	// Port checks connect and hang up. They deserve no warning.
	if !spared || errors.Is(err, io.EOF) {
		return
	}
	if err == nil {
		// Even a stranger is answered, so that its log can name the cause too.
		err = errors.Join(t.admit(theirs), write(socket, t.hello(theirs.From).encode()))
	}
	if err != nil {
		t.refuse(socket, err)
		return
	}
	if c := t.adopt(theirs.From); c != nil {
		defer c.abort(nil)
		context.AfterFunc(c.ctx, func() { raw.Close() })
		t.noteKey(c, proven)
		t.converse(c, socket, nil)
	}
}

// adopt registers a connection that a peer has opened. It returns nil after Close.
func (t *Transport) adopt(boot int64) *conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil
	}
	p := t.peer(boot)
	if p.in != nil { // a peer dials again only when it has given up on the last one
		t.retire(p.in)
	}
	p.in = newConn(t.open, p)
	if p.out == nil {
		p.out = p.in
	}
	return p.in
}

// converse carries messages both ways until the connection ends. greet, if set, reads first.
func (t *Transport) converse(c *conn, socket net.Conn, greet func() error) {
	t.connected.Add(1)
	defer t.connected.Add(-1)
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		if err := t.writeAll(c, socket); err != nil {
			t.fail(c, err)
		}
	})
	var err error
	if greet != nil {
		err = greet()
	}
	if err == nil {
		err = t.readAll(c.peer, bufio.NewReaderSize(socket, readBuffer))
	}
	t.fail(c, err)
	if !errors.Is(err, io.EOF) {
		c.abort(nil)
	}
}

// writeAll sends whatever has gathered in one write, until the connection is retired.
func (t *Transport) writeAll(c *conn, socket net.Conn) error {
	var batch []byte
	for range c.wake {
		t.mu.Lock()
		batch, c.queue = c.queue, batch[:0]
		last := c.retired
		t.mu.Unlock()
		if err := write(socket, batch); err != nil {
			return err
		}
		if last {
			break
		}
		if cap(batch) > keptBuffer {
			batch = nil
		}
	}
	// A full close with unread input would reset the connection, and could cost the peer our last messages.
	return socket.(interface{ CloseWrite() error }).CloseWrite()
}

func write(socket net.Conn, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	if err := socket.SetWriteDeadline(time.Now().Add(transferTimeout)); err != nil {
		return err
	}
	_, err := socket.Write(data)
	return err
}

func (t *Transport) readAll(p *peer, input io.Reader) error {
	var frame []byte
	for {
		var err error
		if frame, err = readFrame(input, frame, maxFrame); err != nil {
			return err
		}
		message := new(wire.PeerMessage)
		number, err := decodeMessage(frame, message)
		if err != nil {
			t.badMessages.Add(1)
			t.warn("skipped a peer's message", "error", err)
			continue
		}
		p.hearing.Lock()
		if number > p.heard {
			p.heard = number
			t.config.OnMessage(p.boot, message)
		}
		p.hearing.Unlock()
	}
}

// fail retires a connection that broke, and reports its peer down unless another is in use.
func (t *Transport) fail(c *conn, err error) {
	p := c.peer
	t.mu.Lock()
	down := !c.retired && (p.out == c || p.out == nil)
	addr := p.addr
	t.retire(c)
	if down {
		t.broken.Add(1)
		p.redialAt = time.Now().Add(redialDelay)
	}
	if t.peers[p.boot] == p && addr == "" && p.in == nil && p.out == nil {
		delete(t.peers, p.boot)
	}
	t.mu.Unlock()
	if !down {
		return
	}
	t.config.OnDown(p.boot)
	if errors.Is(context.Cause(c.ctx), errBacklog) {
		err = errBacklog
	}
	if addr != "" && !errors.Is(err, io.EOF) { // a peer that stops cleanly hangs up
		t.warn("cannot reach a peer; its keys go to the next agent", "peer", addr, "error", err)
	}
}

func (t *Transport) refuse(socket net.Conn, why error) {
	t.refused.Add(1)
	t.refusals.Do(func() {
		t.log.Warn("refused a connection to the peer port", "from", socket.RemoteAddr().String(), "error", why)
	})
}

// warn logs now and then, since what it reports repeats with every retry.
func (t *Transport) warn(message string, details ...any) {
	t.warnings.Do(func() { t.log.Warn(message, details...) })
}
