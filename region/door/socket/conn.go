package socket

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/quotasync/quotasync/region/internal/rawconn"
)

// A connection starts with a small buffer and doubles it while reads fill it.
// Past keptBuffer it grows only for one large request, and shrinks again.
const (
	firstBuffer = 1 << 10
	keptBuffer  = 32 << 10
)

// Once the server stops, requests already on their way get stopGrace to arrive,
// and one that has begun gets stopGracePartial to end.
const (
	stopGrace        = 50 * time.Millisecond
	stopGracePartial = time.Second
)

// ErrStopping ends a connection's input when the server stops.
var ErrStopping = errors.New("the server is stopping")

// A Conn is a buffered connection whose time and memory the server watches.
// Only Wake may be called from another goroutine than its handler's.
type Conn struct {
	// Out is what the next Flush sends. Handlers append to it.
	Out []byte
	// Memo is what the handler of a connection that has moved here remembered. A handler with state sets it as it returns.
	Memo Memo

	server     *Server
	attached   atomic.Pointer[net.Conn] // see raw
	in         []byte
	start, end int
	filled     bool          // the last read left no room
	answered   bool          // something was written since the last read
	began      time.Duration // when the unfinished request was first waited for, or 0
	pending    int
	streak     int // reads in a row that left no reply pending

	activity atomic.Int64 // see mark
	extra    atomic.Int64 // memory charged to the server; changed under its lock
	woken    atomic.Bool
	wakeups  chan struct{}
	dropped  chan struct{}
	// handedOver is set, under the server's lock, once an HTTP/2 server does the reading.
	handedOver bool
	// moveBy is 0 until the connection is asked to move to another server, and moved is set once its input has ended for that.
	moveBy atomic.Int64
	moved  bool
}

// raw is closed while the event loop has the connection, and another one afterwards.
func (c *Conn) raw() net.Conn { return *c.attached.Load() }

func (c *Conn) attach(plain net.Conn) {
	raw := rawconn.Wrap(plain)
	c.attached.Store(&raw)
}

// Input returns what was read and not yet discarded. It is valid until the handler returns.
func (c *Conn) Input() []byte { return c.in[c.start:c.end] }

// Discard drops the first n bytes of the input, which counts as progress.
func (c *Conn) Discard(n int) { c.start, c.began = c.start+n, 0 }

// SetPending states how many bytes the handler keeps for replies that are not yet due.
// While there are any, the connection is not idle.
func (c *Conn) SetPending(bytes int) { c.pending = bytes }

// Stopping reports whether the server is stopping.
func (c *Conn) Stopping() bool { return c.server.stoppedAt.Load() != nil }

// Serve calls handle, and again after each read or Wake, until it returns false or the
// input ends. The handler bounds the input, by refusing a request that has grown too large.
//
// tryHandle may be nil. Otherwise the event loop may call it in place of handle, while the connection is busy. It must
// neither block nor Flush. If it reports that it has left something undone, handle is called next.
func (c *Conn) Serve(handle func() (more bool), tryHandle func() (done bool)) error {
	var stopped error
	var joining bool
	reader := func(n int) (room []byte, answered bool) {
		c.received(n)
		for handle() {
			room, stopped = c.prepareRead()
			if room != nil || stopped != nil {
				break
			}
		}
		joining = room != nil && n > 0 && tryHandle != nil && c.suitsLoop()
		if joining {
			return nil, false
		}
		return room, c.answered
	}
	for {
		room, _ := reader(0)
		if room == nil {
			return stopped
		}
		err := rawconn.ReadEach(c.raw(), room, reader)
		if joining {
			c.stayOnLoop(tryHandle)
			continue
		}
		if errors.Is(err, os.ErrDeadlineExceeded) { // which is how Wake interrupts
			err = c.raw().SetReadDeadline(time.Time{})
			c.woken.Store(false)
			if err == nil {
				continue
			}
		}
		c.mark(working, 0)
		return cmp.Or(err, stopped)
	}
}

func (c *Conn) received(n int) {
	c.mark(working, 0)
	c.end += n
	c.filled, c.answered = c.end == len(c.in) && n > 0, false
}

// prepareRead returns the room for the next read, or nil if a Wake comes first.
func (c *Conn) prepareRead() ([]byte, error) {
	if c.isDropped() {
		return nil, net.ErrClosed
	}
	c.makeRoom()
	c.account()
	c.moved = c.mustMove()
	if c.moved {
		return nil, errMoving
	}
	if err := c.applyStop(); err != nil {
		return nil, err
	}
	switch {
	case c.woken.Load():
		c.woken.Store(false)
		return nil, nil
	case c.pending > 0:
	case c.end == 0:
		c.mark(idle, c.server.now())
	default:
		if c.began == 0 {
			c.began = c.server.now()
		}
		c.mark(transferring, c.began)
	}
	return c.in[c.end:], nil
}

func (c *Conn) makeRoom() {
	rest, size := c.Input(), max(len(c.in), firstBuffer)
	switch {
	case len(rest) == size || c.filled && size < keptBuffer:
		size *= 2
	case size > keptBuffer && len(rest) < firstBuffer:
		size = keptBuffer
	}
	if size != len(c.in) {
		c.in = make([]byte, size)
	} else if c.start == 0 {
		return
	}
	c.start, c.end, c.filled = 0, copy(c.in, rest), false
}

func (c *Conn) applyStop() error {
	stoppedAt := c.server.stoppedAt.Load()
	if stoppedAt == nil {
		return nil
	}
	deadline := stoppedAt.Add(stopGrace)
	if c.end > 0 {
		deadline = stoppedAt.Add(stopGracePartial)
	}
	if time.Now().After(deadline) {
		return ErrStopping
	}
	return c.raw().SetReadDeadline(deadline)
}

// Wake ends the current or next wait of Serve or Await. It never blocks.
func (c *Conn) Wake() {
	already := c.woken.Swap(true)
	if !already {
		_ = c.raw().SetReadDeadline(time.Unix(1, 0)) // fails only once closed
	}
	select {
	case c.wakeups <- struct{}{}:
	default:
	}
}

// Await waits for Wake without reading. It may return for an earlier one.
func (c *Conn) Await() { <-c.wakeups }

// Flush sends Out in one write, and empties it even if that fails.
func (c *Conn) Flush() error {
	if len(c.Out) == 0 {
		return nil
	}
	c.account()
	c.mark(transferring, c.server.now())
	_, err := c.raw().Write(c.Out)
	c.mark(working, 0)
	c.answered = true
	c.Out = c.Out[:0]
	if cap(c.Out) > 2*keptBuffer {
		c.Out = nil
	}
	return err
}

// Linger ends the output and drops input until the client hangs up or runs out
// of time. A client that is still sending would otherwise fail on its write,
// and never read why it was refused.
func (c *Conn) Linger() {
	half, ok := c.raw().(interface{ CloseWrite() error })
	if !ok {
		return
	}
	if err := half.CloseWrite(); err != nil {
		return
	}
	c.in, c.start, c.end, c.Out, c.pending = nil, 0, 0, nil, 0
	c.account()
	c.mark(transferring, c.server.now())
	// In this order, a stop that comes later still interrupts the read.
	c.woken.Store(false)
	if err := errors.Join(c.raw().SetReadDeadline(time.Time{}), c.applyStop()); err != nil {
		return
	}
	_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{c.raw()}, make([]byte, firstBuffer))
}
