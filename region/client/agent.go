package client

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxConnections bounds the calls under way. Others wait their turn, within their timeout.
	// Each call has a connection to itself, so a strict rule's wait holds up no other.
	maxConnections = 256
	// maxWaiting bounds the calls that wait in line, which take no turn from the others. Further ones do not wait.
	maxWaiting = 1024
	// probeInterval is how often a lost agent is tried.
	probeInterval = 100 * time.Millisecond
	// keptBuffer is the largest request buffer that an idle connection keeps.
	keptBuffer = 8 << 10
	// greeting asks for answers that end with the rule's policy. An agent may refuse.
	greeting = "*3\r\n$6\r\nCLIENT\r\n$6\r\nPOLICY\r\n$2\r\nON\r\n"
)

var (
	errLost   = fmt.Errorf("%w: it has stopped answering", ErrUnavailable)
	errBusy   = fmt.Errorf("%w: every connection is busy", ErrUnavailable)
	errClosed = fmt.Errorf("%w: the client is closed", ErrUnavailable)
)

// An agent makes calls over the socket. Once it is lost they fail at once, until a probe is answered.
type agent struct {
	socket  string
	timeout time.Duration
	logger  *slog.Logger

	turns   chan struct{}
	waiting chan struct{}
	lost    atomic.Bool
	unready atomic.Bool  // it answers, but decides nothing
	replies atomic.Int64 // counts them, to tell one slow call from a frozen agent
	// open ends when the client is closed.
	open context.Context
	end  context.CancelFunc

	mu   sync.Mutex
	idle []*connection
}

type connection struct {
	*net.UnixConn
	in      replyReader
	out     []byte
	greeted bool
}

func newAgent(socket string, timeout time.Duration, logger *slog.Logger) *agent {
	open, end := context.WithCancel(context.Background())
	return &agent{
		socket: socket, timeout: timeout, logger: logger, open: open, end: end,
		turns: make(chan struct{}, maxConnections), waiting: make(chan struct{}, maxWaiting),
	}
}

func (a *agent) decide(words []string, amount int64, attributes []string) (answer Answer, err error) {
	if err := validate(attributes); err != nil {
		return answer, err
	}
	asked := time.Now()
	err = a.call(
		func(out []byte) []byte { return appendCommand(out, words, []int64{amount}, attributes) },
		func(in *replyReader) { answer = in.answer(asked, nil) })
	return answer, err
}

// await is decide for a command whose first argument is how long it may wait in line. It leaves the line when ctx ends.
func (a *agent) await(ctx context.Context, wait time.Duration, command string, words []string, cost int64, attributes []string) (answer Answer, err error) {
	waits := wait > 0 && tryAcquire(a.waiting)
	if !waits {
		return a.decide(append([]string{command, "0"}, words...), cost, attributes)
	}
	defer func() { <-a.waiting }()
	if err := validate(attributes); err != nil {
		return answer, err
	}
	words = append([]string{command, millisWord(wait)}, words...)
	err = a.attempt(ctx, time.Now().Add(wait+a.timeout),
		func(out []byte) []byte { return appendCommand(out, words, []int64{cost}, attributes) },
		func(in *replyReader) {
			if in.err == nil {
				_, in.err = in.Peek(1) // the answer's times count from the end of the wait
			}
			answer = in.answer(time.Now(), nil)
		})
	return answer, err
}

// found makes a call that answers only whether its hold was open.
func (a *agent) found(words []string, attributes []string) (found bool, err error) {
	if err := validate(attributes); err != nil {
		return false, err
	}
	err = a.call(
		func(out []byte) []byte { return appendCommand(out, words, nil, attributes) },
		func(in *replyReader) { found = in.number(':') == 1 })
	return found, err
}

// lease settles the key's finished leases, whose unused tokens it may need, and asks for a new one.
func (a *agent) lease(r *leaseRequest) (answer Answer, granted grant, err error) {
	asked := time.Now()
	err = a.call(func(out []byte) []byte {
		return appendCommand(appendSettles(out, r.finished), []string{"QS.LEASE"}, []int64{r.want, r.denied, r.key.cost}, r.key.attributes)
	}, func(in *replyReader) {
		skipSettles(in, r.finished)
		answer = in.answer(asked, &granted)
	})
	return answer, granted, err
}

func (a *agent) settle(finished []lease) error {
	return a.call(
		func(out []byte) []byte { return appendSettles(out, finished) },
		func(in *replyReader) { skipSettles(in, finished) })
}

func appendSettles(out []byte, finished []lease) []byte {
	for _, l := range finished {
		out = appendCommand(out, []string{"QS.SETTLE"}, []int64{l.id, l.used, 0}, nil)
	}
	return out
}

func skipSettles(in *replyReader, finished []lease) {
	for range finished {
		in.line()
	}
}

// call sends what write appends, and lets read take the replies. Its error
// wraps ErrUnavailable unless the request is to blame.
func (a *agent) call(write func([]byte) []byte, read func(*replyReader)) error {
	deadline := time.Now().Add(a.timeout)
	if err := a.awaitTurn(); err != nil {
		return err
	}
	defer func() { <-a.turns }()
	return a.attempt(context.Background(), deadline, write, read)
}

func (a *agent) attempt(ctx context.Context, deadline time.Time, write func([]byte) []byte, read func(*replyReader)) error {
	switch {
	case a.isClosed():
		return errClosed
	case a.lost.Load():
		return errLost
	}
	repliesBefore := a.replies.Load()
	err := a.exchange(ctx, deadline, write, read)
	rejected, isRejection := errors.AsType[rejection](err)
	switch {
	case err == nil:
		if a.unready.Load() {
			a.unready.Store(false)
		}
		return nil
	case isRejection && rejected.blamesRequest():
		return err
	case isRejection:
		if !a.unready.Swap(true) {
			a.logger.Warn("the quotasync agent cannot decide, so the failure mode does", "socket", a.socket, "error", err)
		}
	case os.IsTimeout(err) && a.replies.Load() != repliesBefore:
	case !a.lost.Swap(true):
		a.logger.Warn("the quotasync agent is lost, so the failure mode decides", "socket", a.socket, "error", err)
		go a.probe()
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func (a *agent) awaitTurn() error {
	if tryAcquire(a.turns) {
		return nil
	}
	select {
	case a.turns <- struct{}{}:
		return nil
	case <-time.After(a.timeout):
		return errBusy
	}
}

func tryAcquire(semaphore chan struct{}) bool {
	select {
	case semaphore <- struct{}{}:
		return true
	default:
		return false
	}
}

func (a *agent) exchange(ctx context.Context, deadline time.Time, write func([]byte) []byte, read func(*replyReader)) error {
	conn, err := a.send(deadline, write)
	if err != nil {
		return err
	}
	stayed := func() bool { return true }
	if ctx.Done() != nil {
		stayed = context.AfterFunc(ctx, func() { conn.leaveLine(a.timeout) })
	}
	if !conn.greeted {
		conn.in.line()
		conn.greeted = true
	}
	read(&conn.in)
	reusable := stayed()
	err, conn.in.err = conn.in.err, nil
	if _, isRejection := errors.AsType[rejection](err); err != nil && !isRejection {
		conn.Close()
		return err
	}
	a.replies.Add(1)
	a.release(conn, reusable)
	return err
}

// leaveLine closes only the sending half, so that the answer still tells whether the request got through first.
func (c *connection) leaveLine(timeout time.Duration) {
	_ = c.CloseWrite() // if either fails, so does the read
	_ = c.SetDeadline(time.Now().Add(timeout))
}

// send passes over idle connections that the agent has closed. On a Unix socket
// the write itself fails, so nothing is charged twice.
func (a *agent) send(deadline time.Time, write func([]byte) []byte) (*connection, error) {
	for {
		conn := a.takeIdle()
		if conn == nil {
			dialed, err := (&net.Dialer{Deadline: deadline}).Dial("unix", a.socket)
			if err != nil {
				return nil, err
			}
			conn = &connection{UnixConn: dialed.(*net.UnixConn), in: replyReader{Reader: bufio.NewReader(dialed)}, out: []byte(greeting)}
		}
		conn.out = write(conn.out)
		_ = conn.SetDeadline(deadline) // if it fails, so does Write
		_, err := conn.Write(conn.out)
		if err == nil {
			return conn, nil
		}
		conn.Close()
		if !conn.greeted || os.IsTimeout(err) {
			return nil, err
		}
	}
}

func (a *agent) takeIdle() *connection {
	a.mu.Lock()
	defer a.mu.Unlock()
	last := len(a.idle) - 1
	if last < 0 {
		return nil
	}
	conn := a.idle[last]
	a.idle[last], a.idle = nil, a.idle[:last]
	return conn
}

func (a *agent) release(conn *connection, reusable bool) {
	conn.out = conn.out[:0]
	if cap(conn.out) > keptBuffer {
		conn.out = nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if !reusable || a.isClosed() || len(a.idle) == maxConnections {
		conn.Close()
	} else {
		a.idle = append(a.idle, conn)
	}
}

// probe pings until the agent answers, so that no request pays for finding out.
func (a *agent) probe() {
	ping := func(out []byte) []byte { return appendCommand(out, []string{"PING"}, nil, nil) }
	pong := func(in *replyReader) {
		if line := in.line(); in.err == nil && string(line) != "+PONG" {
			in.err = errLost
		}
	}
	for a.exchange(context.Background(), time.Now().Add(a.timeout), ping, pong) != nil {
		select {
		case <-a.open.Done():
			return
		case <-time.After(probeInterval):
		}
	}
	a.logger.Info("the quotasync agent is back", "socket", a.socket)
	a.lost.Store(false)
}

func (a *agent) isClosed() bool { return a.open.Err() != nil }

func (a *agent) close() {
	a.end()
	for conn := a.takeIdle(); conn != nil; conn = a.takeIdle() {
		conn.Close()
	}
}
