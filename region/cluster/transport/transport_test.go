package transport

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/simulations/rigs/testbed"
	"github.com/quotasync/quotasync/sync/wire"
)

// An agent answers each ping, and records what it hears.
type agent struct {
	*Transport
	mu           sync.Mutex
	pings, pongs []bucket.Micros
	downs        []int64
}

func listen(t testing.TB, addr string) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func startAgent(t *testing.T, boot int64, adjust ...func(*Config)) *agent {
	t.Helper()
	return startAgentAt(t, "127.0.0.1:0", boot, adjust...)
}

func startAgentAt(t *testing.T, addr string, boot int64, adjust ...func(*Config)) *agent {
	t.Helper()
	a := new(agent)
	a.mu.Lock()
	defer a.mu.Unlock()
	config := Config{Boot: boot, Region: "eu", Prefix: "test", Logger: slog.New(slog.DiscardHandler),
		OnMessage: func(from int64, m *wire.PeerMessage) {
			a.mu.Lock()
			defer a.mu.Unlock()
			if m.Ping == 0 {
				a.pongs = append(a.pongs, m.Pong)
				return
			}
			a.pings = append(a.pings, m.Ping)
			a.Send(from, &wire.PeerMessage{Pong: m.Ping})
		},
		OnDown: func(boot int64) {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.downs = append(a.downs, boot)
		},
	}
	for _, change := range adjust {
		change(&config)
	}
	a.Transport = Serve(listen(t, addr), config)
	t.Cleanup(a.Close)
	return a
}

func (a *agent) knows(other *agent) { a.SetPeers(map[int64]string{other.config.Boot: other.Addr()}) }

// ping sends the pings numbered from first to last.
func (a *agent) ping(boot int64, first, last bucket.Micros) {
	for n := first; n <= last; n++ {
		a.Send(boot, &wire.PeerMessage{Ping: n})
	}
}

// await waits for a condition on what the agent has recorded.
func (a *agent) await(t *testing.T, what string, done func() bool) {
	t.Helper()
	testbed.Eventually(t, what, func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return done()
	})
}

func (a *agent) awaitDown(t *testing.T, boot int64) {
	t.Helper()
	a.await(t, "the peer to be reported down", func() bool { return slices.Contains(a.downs, boot) })
}

// awaitAll waits until heard counts from 1 to last.
func (a *agent) awaitAll(t *testing.T, heard *[]bucket.Micros, last int) {
	t.Helper()
	var got []bucket.Micros
	a.await(t, "every message", func() bool { got = *heard; return len(got) >= last })
	for i, n := range got {
		if n != bucket.Micros(i+1) {
			t.Fatalf("message %d came in place %d", n, i+1)
		}
	}
}

func TestMessagesKeepTheirOrderBothWays(t *testing.T) {
	a, b := startAgent(t, 1), startAgent(t, 2)
	a.knows(b)
	b.knows(a)
	var both sync.WaitGroup
	both.Go(func() { a.ping(2, 1, 5000) })
	both.Go(func() { b.ping(1, 1, 5000) })
	both.Wait()
	a.awaitAll(t, &a.pongs, 5000)
	b.awaitAll(t, &b.pongs, 5000)
}

func TestAMemberIsDialledAheadOfNeedAndDroppedWhenItGoes(t *testing.T) {
	a, b := startAgent(t, 1), startAgent(t, 2)
	a.knows(b)
	testbed.Eventually(t, "a connection", func() bool { return b.Stats().Open == 1 })
	a.SetPeers(nil)
	testbed.Eventually(t, "its end", func() bool { return a.Stats().Open+b.Stats().Open == 0 })
	if got := a.Stats().Broken; got != 0 {
		t.Errorf("hanging up counted as %d broken connections", got)
	}
	b.awaitDown(t, 1)
	b.Transport.mu.Lock()
	defer b.Transport.mu.Unlock()
	if len(b.peers) != 0 {
		t.Error("a caller that has gone is still remembered")
	}
}

func TestACallerIsAnsweredBeforeItIsAMemberAndInOrderAfter(t *testing.T) {
	a, b := startAgent(t, 1), startAgent(t, 2)
	a.knows(b)
	a.ping(2, 1, 10)
	a.awaitAll(t, &a.pongs, 10)
	b.SetPeers(nil) // a change of members that does not concern the caller
	a.ping(2, 11, 2000)
	b.knows(a)
	a.ping(2, 2001, 4000)
	a.awaitAll(t, &a.pongs, 4000)
}

func TestARefusedPeerIsReportedAndDialledAgainOnSend(t *testing.T) {
	a, addr := startAgent(t, 1), testbed.FreeAddr(t)
	a.SetPeers(map[int64]string{2: addr})
	a.awaitDown(t, 2)
	startAgentAt(t, addr, 2)
	a.ping(2, 1, 3)
	a.awaitAll(t, &a.pongs, 3)
}

func TestCloseDeliversWhatIsQueued(t *testing.T) {
	a, b := startAgent(t, 1), startAgent(t, 2)
	a.knows(b)
	a.ping(2, 1, 1)
	a.awaitAll(t, &a.pongs, 1)
	a.ping(2, 2, 2000) // the answers are still coming in when it closes
	a.Close()
	b.awaitAll(t, &b.pings, 2000)
	b.awaitDown(t, 1)
	a.ping(2, 1, 1) // harmless
}

func TestAMemberThatLeftIsStillReadToItsEnd(t *testing.T) {
	a, b := startAgent(t, 1), startAgent(t, 2)
	a.knows(b)
	a.ping(2, 1, 1)
	a.awaitAll(t, &a.pongs, 1)
	b.knows(a)
	b.mu.Lock() // b falls behind
	a.ping(2, 2, 3000)
	b.SetPeers(nil)
	a.Close()
	b.mu.Unlock()
	b.awaitAll(t, &b.pings, 3000)
}

func TestStrangersAreRefused(t *testing.T) {
	for name, change := range map[string]func(*Config){
		"another region": func(c *Config) { c.Region = "us" },
		"another prefix": func(c *Config) { c.Prefix = "staging" },
		"a later start":  func(c *Config) { c.Boot = 3 },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := startAgent(t, 1), startAgent(t, 2, change)
			a.SetPeers(map[int64]string{2: b.Addr()})
			a.ping(2, 1, 1)
			a.awaitDown(t, 2)
			testbed.Eventually(t, "the refusal", func() bool { return b.Stats().Refused > 0 })
			if b.Close(); len(b.pings) != 0 {
				t.Error("a stranger was heard")
			}
		})
	}
}

func TestAPeerThatDoesNotReadIsDroppedAtTheBound(t *testing.T) {
	deaf, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer deaf.Close()
	a := startAgent(t, 1)
	a.SetPeers(map[int64]string{2: deaf.Addr().String()})
	a.Transport.mu.Lock()
	first := a.peers[2].out
	a.Transport.mu.Unlock()
	large := &wire.PeerMessage{Adjust: &wire.Adjustment{Key: strings.Repeat("k", 8<<10), Policy: new(bucket.Policy)}}
	// One bound's worth may be in the hands of the writer, and some in the kernel's.
	for sent := 0; first.ctx.Err() == nil; sent += 8 << 10 {
		if a.Send(2, large); sent > 4*maxQueued {
			t.Fatalf("%d bytes were taken", sent)
		}
	}
	a.awaitDown(t, 2)
}

// The version 1 stream, as agent 1 sends it to agent 2.
const (
	sampleHello = "QSPEER\x01\x00\x00\x00\x2f" + `{"prefix":"test","region":"eu","from":1,"to":2}`
	samplePing  = "\x00\x00\x00\x12" + "\x00\x00\x00\x00\x00\x00\x00\x01" + "\x01\x04\x00\x00\x00\x00\x00\x02\x00\x00"
)

// call sends text to the peer port.
func call(t *testing.T, a *agent, text string) net.Conn {
	t.Helper()
	socket, err := net.Dial("tcp", a.Addr())
	if err == nil {
		t.Cleanup(func() { socket.Close() })
		err = errors.Join(socket.SetDeadline(time.Now().Add(testbed.Patience)), write(socket, []byte(text)))
	}
	if err != nil {
		t.Fatal(err)
	}
	return socket
}

func TestVersionOneIsStillSpoken(t *testing.T) {
	sent := appendMessage(hello{"test", "eu", 1, 2}.encode(), 1, &wire.PeerMessage{Ping: 1})
	if !bytes.HasPrefix(sent, []byte(sampleHello)) {
		t.Errorf("sends %q, want %q first", sent, sampleHello)
	}
	b := startAgent(t, 2)
	call(t, b, sampleHello+samplePing)
	b.awaitAll(t, &b.pings, 1)
}

func TestUnreadableAndOvertakenMessagesAreSkipped(t *testing.T) {
	b := startAgent(t, 2)
	stream := []byte(sampleHello + "\x00\x00\x00\x03bad")
	stream = appendMessage(stream, 5, &wire.PeerMessage{Ping: 1})
	stream = appendMessage(stream, 4, &wire.PeerMessage{Ping: 99})
	call(t, b, string(appendMessage(stream, 6, &wire.PeerMessage{Ping: 2})))
	b.awaitAll(t, &b.pings, 2)
	if got := b.Stats().BadMessages; got != 1 {
		t.Errorf("%d bad messages, want 1", got)
	}
}

func TestNonsenseEndsOnlyItsOwnConnection(t *testing.T) {
	a, b := startAgent(t, 7), startAgent(t, 2)
	a.knows(b)
	for _, text := range []string{
		"GET / HTTP/1.1\r\n\r\n", "QSPEER\x02", "QSPEER\x01\xff\xff\xff\xff", "QSPEER\x01\x00\x00\x00\x01{", sampleHello + "\xff\xff\xff\xff",
	} {
		if _, err := io.ReadAll(call(t, b, text)); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%q did not end its connection", text)
		}
	}
	a.ping(2, 1, 1)
	a.awaitAll(t, &a.pongs, 1)
	if refused, broken := b.Stats().Refused, a.Stats().Broken; refused != 4 || broken != 0 {
		t.Errorf("%d refused and %d broken, want 4 and 0", refused, broken)
	}
}

func TestInboundConnectionsAreBounded(t *testing.T) {
	b := startAgent(t, 2)
	b.inbound.Add(maxInbound - 1)
	call(t, b, sampleHello+samplePing)
	b.awaitAll(t, &b.pings, 1)
	if reply, _ := io.ReadAll(call(t, b, "")); len(reply) != 0 || b.Stats().Refused != 1 {
		t.Errorf("one over the bound got %q, with %+v", reply, b.Stats())
	}
}

// BenchmarkRoundTrip compares an ask and its answer with one byte echoed over the same loopback.
func BenchmarkRoundTrip(b *testing.B) {
	b.Run("transport", func(b *testing.B) {
		var ends [2]*Transport
		answered, ping := make(chan struct{}), &wire.PeerMessage{Ping: 1}
		for i, hear := range []func(int64, *wire.PeerMessage){
			func(int64, *wire.PeerMessage) { answered <- struct{}{} },
			func(from int64, m *wire.PeerMessage) { ends[1].Send(from, m) },
		} {
			ends[i] = Serve(listen(b, "127.0.0.1:0"), Config{Boot: int64(i + 1), OnMessage: hear, OnDown: func(int64) {}})
			b.Cleanup(ends[i].Close)
		}
		ends[0].SetPeers(map[int64]string{2: ends[1].Addr()})
		for b.Loop() {
			ends[0].Send(2, ping)
			<-answered
		}
	})
	b.Run("bare TCP", func(b *testing.B) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			b.Fatal(err)
		}
		defer listener.Close()
		go func() {
			if echo, err := listener.Accept(); err == nil {
				defer echo.Close()
				_, _ = io.Copy(struct{ io.Writer }{echo}, struct{ io.Reader }{echo}) // hidden, so that the kernel does not splice
			}
		}()
		socket, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			b.Fatal(err)
		}
		defer socket.Close()
		for one := []byte{1}; b.Loop(); {
			if _, err = socket.Write(one); err == nil {
				_, err = socket.Read(one)
			}
			if err != nil {
				b.Fatal(err)
			}
		}
	})
}
