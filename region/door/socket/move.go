package socket

import (
	"context"
	"errors"
	"net"
	"time"
)

const (
	// moveBatch connections are asked to move at a time. The rest are served meanwhile, so none waits behind thousands.
	moveBatch = 32
	// moveGrace is how long a connection that moves is still read, in the hope of a moment at which it is owed no
	// reply. After that its client's new requests wait until the earlier ones are answered.
	moveGrace = time.Second
)

var errMoving = errors.New("the connection moves to another server")

// A Session is all that another server needs, beside the socket, to carry on with a connection between two replies.
type Session struct {
	// Protocol is empty until the first bytes have told.
	Protocol Protocol `json:"protocol,omitempty"`
	// Input was read and not yet answered.
	Input []byte `json:"input,omitempty"`
	// Memo is what the handler remembers of earlier requests.
	Memo Memo `json:"memo,omitempty"`
}

// A Memo is a handler's state, by name. What is missing is zero.
type Memo map[string]int64

// SetFlag records a boolean.
func (m Memo) SetFlag(name string, on bool) {
	if on {
		m[name] = 1
	}
}

// Release stops accepting, and gives each connection to send once it is owed no reply. It calls pace between
// batches. HTTP/2 and TLS connections stay, as their state is a library's own: Shutdown then has their clients reconnect.
// send must not keep the connection, which is closed afterwards.
func (s *Server) Release(ctx context.Context, send func(net.Conn, Session), pace func()) {
	s.mu.Lock()
	s.send = send
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	s.mu.Unlock()
	for ctx.Err() == nil {
		switch asked, left := s.askToMove(); {
		case asked > 0:
			pace()
		case left:
			time.Sleep(time.Millisecond)
		default:
			return
		}
	}
}

func (s *Server) askToMove() (asked int, left bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		if c.handedOver || c.encrypted() {
			continue
		}
		left = true
		if c.moveBy.Load() == 0 {
			c.moveBy.Store(int64(s.now() + moveGrace))
			c.Wake()
			asked++
			if asked == moveBatch {
				break
			}
		}
	}
	return asked, left || s.accepting > 0
}

func (c *Conn) mustMove() bool {
	by := c.moveBy.Load()
	return by != 0 && (c.pending == 0 || c.server.now() > time.Duration(by))
}

// Adopt serves a connection that another server has released.
func (s *Server) Adopt(raw net.Conn, session Session) {
	s.start()
	s.admit(raw, session)
}
