package region

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/cluster/takeover"
	"github.com/quotasync/quotasync/region/core/engine"
	"github.com/quotasync/quotasync/region/door/socket"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// readyWait is how long a new agent may take to start, which includes catalogWait, and copyWait to take the buckets.
	readyWait = catalogWait + 30*time.Second
	copyWait  = 5 * time.Minute
	// syncWait is how long it may be silent meanwhile, and cutoverWait how long while requests wait for it.
	syncWait    = 10 * time.Second
	cutoverWait = time.Second

	// copyChunk buckets are sent before waiting for the new agent to have them.
	copyChunk = 8192
	// The cutover comes after a round of at most fewChanges, or after catchUpWait of larger ones.
	fewChanges  = 256
	catchUpWait = 3 * time.Second
	// peerWarmUp lets the new agent connect to the peers. leaseWarmUp, with two round trips, lets it get leases for busy strict buckets.
	peerWarmUp  = 50 * time.Millisecond
	leaseWarmUp = 400 * time.Millisecond
	// grpcGrace lets gRPC take up the last connections that were accepted. Once it stops, it closes those without a word.
	grpcGrace = 50 * time.Millisecond
	// relayWait is how long gossip gets to tell every peer of the new agent.
	relayWait = 3 * time.Second
)

// A successor is the agent that takes over, as the running one sees it. predecessor.go is the other side.
type successor struct {
	route
	// ready, synced and cancelled pass on those messages. gone is closed, after err is set, once the link has ended.
	ready, synced, cancelled, gone chan struct{}
	err                            error
	retirement                     *engine.Retirement
	scratch                        []byte
}

// Replaced is closed once another agent has taken over. This one then stops by itself, and Stop waits for that.
func (a *Agent) Replaced() <-chan struct{} { return a.replaced }

// SuccessorPID returns, once Replaced is closed, the process that has taken over, or 0 if it is in another container.
func (a *Agent) SuccessorPID() int { return a.successor.PID }

// awaitSuccessor deals with one take-over at a time, until one succeeds or ctx ends. Those that
// wait meanwhile are in the control socket's backlog, which goes to the successor.
func (a *Agent) awaitSuccessor(ctx context.Context) {
	if a.control == nil {
		a.log.Warn("no other agent can take over from this one", "error", a.controlError)
		return
	}
	defer context.AfterFunc(ctx, func() { _ = a.control.SetDeadline(time.Now()) })() // fails only once closed
	for ctx.Err() == nil {
		conn, err := a.control.AcceptUnix()
		if err != nil {
			bus.Pause(ctx, time.Second) // descriptors or memory may be short
			continue
		}
		if err := a.handOver(ctx, conn); err != nil {
			a.log.Warn("a take-over failed, and this agent carries on", "error", err)
			continue
		}
		close(a.replaced)
		go func() { _ = a.Stop(context.Background()) }() // it fails only as its context does
		return
	}
}

func (a *Agent) handOver(ctx context.Context, conn *net.UnixConn) (err error) {
	link, err := takeover.Open(conn)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			link.Close()
		}
	}()
	s := &successor{
		route: route{Link: link}, ready: make(chan struct{}, 1), synced: make(chan struct{}, 1), cancelled: make(chan struct{}, 1), gone: make(chan struct{}),
	}
	if s.boot, err = a.makeOffer(ctx, link); err != nil {
		return err
	}
	a.log.Info("another agent is starting, to take over", "pid", link.PID)
	link.SetPatience(readyWait + 2*copyWait)
	go a.hearSuccessor(s)
	if err := s.await(ctx, s.ready, readyWait); err != nil {
		return err
	}
	a.restoring.Wait()
	a.copyChanges(true)
	defer a.copyChanges(false)
	if err := a.copyBuckets(ctx, s); err != nil {
		return err
	}
	return a.cutOver(ctx, s)
}

func (a *Agent) makeOffer(ctx context.Context, link *takeover.Link) (boot int64, err error) {
	defer context.AfterFunc(ctx, link.Close)()
	link.SetPatience(syncWait)
	frame, err := link.Receive()
	takeover.CloseAll(frame.Files)
	var hello takeover.Hello
	if err == nil {
		err = frame.JSON(&hello)
	}
	switch {
	case err != nil:
		return 0, err
	case hello.Version != takeover.Version:
		err = fmt.Errorf("the take-over has version %d and the running agent speaks %d; stop it, and then start the new one", hello.Version, takeover.Version)
	case frame.Kind != takeover.KindHello || hello.Boot < 1 || hello.Boot > wire.MaxID:
		err = errors.New("the first message is not a greeting")
	}
	offer := takeover.Offer{
		Version: takeover.Version, Boot: a.self.Boot, Region: a.self.Region, Name: a.self.Name, HasRules: a.rules.Load() != nil, HasPlans: a.hasPlans(),
	}
	if a.gossip != nil || a.config.NATS.Given() {
		offer.Prefix = a.config.Prefix
	}
	if a.gossip != nil {
		offer.GossipPort = a.gossip.Port()
	}
	var files []*os.File
	for name, source := range a.descriptors() {
		file, fault := socket.Dup(source)
		offer.Files, files, err = append(offer.Files, name), append(files, file), errors.Join(err, fault)
	}
	if err != nil {
		takeover.CloseAll(files)
		offer, files = takeover.Offer{Version: takeover.Version, Refusal: err.Error()}, nil
	}
	link.SendJSON(takeover.KindOffer, offer, files...)
	return hello.Boot, err
}

func (a *Agent) descriptors() map[takeover.File]any {
	all := map[takeover.File]any{takeover.Socket: a.socket, takeover.Control: a.control, takeover.ControlLock: a.control.Lock()}
	if lock := a.socket.Lock(); lock != nil {
		all[takeover.SocketLock] = lock
	}
	if a.syslog != nil {
		all[takeover.Syslog] = a.syslog
	}
	if a.journal != nil {
		all[takeover.StateFolder] = a.journal.Folder()
	}
	if len(a.listeners) > 1 {
		all[takeover.ListenPort] = a.listeners[1]
	}
	for purpose, port := range a.ports {
		all[purpose] = port
	}
	return all
}

func (a *Agent) hearSuccessor(s *successor) {
	defer close(s.gone)
	for s.err == nil {
		var frame takeover.Frame
		frame, s.err = s.Receive()
		if s.err != nil {
			return
		}
		takeover.CloseAll(frame.Files)
		switch frame.Kind {
		case takeover.KindReady:
			signal(s.ready)
		case takeover.KindSync:
			signal(s.synced)
		case takeover.KindCancel:
			signal(s.cancelled)
		case takeover.KindSettle:
			var settle takeover.Settle
			s.err = frame.JSON(&settle)
			if s.err == nil {
				a.filter.Settle(settle.Lease, settle.Used, settle.Denied)
			}
		case takeover.KindPeer:
			switch to, message, err := takeover.DecodePeer(frame.Body); {
			case err != nil:
				s.err = err
			case to == a.self.Boot:
				a.engine.HearPeer(a.world.now(), s.boot, message)
			default:
				a.world.SendPeer(to, message)
			}
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *successor) await(ctx context.Context, message <-chan struct{}, wait time.Duration) error {
	select {
	case <-message:
		return nil
	case <-s.gone:
		return fmt.Errorf("the new agent has gone; its log says why: %w", s.err)
	case <-s.cancelled:
		return errors.New("the new agent was told to stop")
	case <-ctx.Done():
		return errors.New("this agent is stopping")
	case <-time.After(wait):
		return fmt.Errorf("the new agent was silent for %v", wait)
	}
}

// sync waits until the successor has applied all that was sent.
func (s *successor) sync(ctx context.Context, wait time.Duration) error {
	s.Send(takeover.KindSync, nil)
	return s.await(ctx, s.synced, wait)
}

// sendEntries leaves out orphans, which this agent goes on reporting until it stops.
func (s *successor) sendEntries(entries []wire.JournalEntry) {
	for i := range entries {
		if !entries[i].Orphan {
			s.scratch = entries[i].Append(s.scratch[:0])
			s.Send(takeover.KindEntry, s.scratch)
		}
	}
}

func (s *successor) sendHold(key string, policy *bucket.Policy, reserved, spent bucket.Tokens) {
	s.Send(takeover.KindHold, takeover.Hold{Key: key, Policy: policy, Reserved: reserved, Spent: spent}.Append(nil))
}

func (s *successor) sendBans(part []byte) { s.Send(takeover.KindBans, part) }

// copyBuckets sends the table while this agent goes on serving, and then its changes until few are left for the cutover.
func (a *Agent) copyBuckets(ctx context.Context, s *successor) (err error) {
	send := func(entries []wire.JournalEntry) {
		for chunk := range slices.Chunk(entries, copyChunk) {
			if err == nil {
				s.sendEntries(chunk)
				err = s.sync(ctx, syncWait)
			}
		}
	}
	a.engine.JournalAll(a.world.now(), send)
	a.board.Export(s.sendBans)
	var warmUp time.Duration
	if a.gossip != nil {
		warmUp = peerWarmUp
		s.SendJSON(takeover.KindPool, takeover.Pool{Members: a.neighbours(), Addrs: a.gossip.Neighbours()})
	}
	if stats := a.stats(); stats.Heard && !stats.Outage {
		warmUp = leaseWarmUp + 2*min(stats.RoundTrip.Duration(), time.Second)
	}
	if err == nil {
		err = s.sync(ctx, syncWait)
	}
	for began := time.Now(); err == nil; {
		a.feed.mu.Lock()
		changes := a.successorChanges(a.engine.Changes(a.world.now()))
		a.feed.mu.Unlock()
		send(changes)
		if len(changes) == 0 {
			err = s.sync(ctx, syncWait) // so that requests never wait for an agent that has been stuck for long
		}
		if late := time.Since(began) - warmUp; late < 0 {
			time.Sleep(10 * time.Millisecond)
		} else if len(changes) <= fewChanges || late > catchUpWait {
			break
		}
	}
	return err
}

// cutOver makes the successor the home of this agent's buckets. Requests wait only while it applies the last changes.
func (a *Agent) cutOver(ctx context.Context, s *successor) error {
	a.feed.mu.Lock()
	a.routes.cutover.Lock()
	began := time.Now()
	a.routes.successor.Store(&s.route)
	s.retirement = a.engine.Retire(a.world.now(), s.boot, func(last []wire.JournalEntry) { s.sendEntries(a.successorChanges(last)) }, s.sendHold)
	a.routes.cutover.Unlock()
	a.feed.mu.Unlock()

	if err := s.sync(ctx, cutoverWait); err != nil {
		a.routes.cutover.Lock()
		s.retirement.Cancel(a.world.now())
		a.routes.successor.Store(nil)
		a.routes.cutover.Unlock()
		if a.gossip != nil {
			a.setPeers(a.neighbours())
		}
		return err
	}
	s.Send(takeover.KindCommit, nil)
	a.successor = s
	a.log.Info("another agent has taken over", "pid", s.PID, "pause", time.Since(began).Round(time.Microsecond).String())
	return nil
}

// yield is the first half of a stop that has a successor: it gives that the ports and the connections,
// and waits for the last requests and leases here to end.
func (a *Agent) yield(ctx context.Context, s *successor) {
	a.socket.Disown()
	a.control.Disown()
	a.departing.Store(true)
	for _, port := range a.ports {
		port.Yield()
	}
	telling, stopTelling := context.WithCancel(context.Background())
	var background sync.WaitGroup
	background.Go(func() {
		poll(telling, func() bool {
			s.retirement.Holds(a.world.now(), s.sendHold)
			return false
		})
		s.retirement.Holds(a.world.now(), s.sendHold)
	})
	background.Go(func() {
		if a.gossip != nil {
			a.gossip.Yield()
		}
		a.uplink.SetLeader(wire.Leader{})
		s.Send(takeover.KindGossipFree, nil)
	})

	moving, cancel := context.WithTimeout(ctx, answerWait+cutoverWait)
	defer cancel()
	a.doors.Release(moving, func(conn net.Conn, session socket.Session) {
		if file, err := socket.Dup(conn); err != nil {
			a.log.Warn("a connection was lost in the take-over", "error", err)
		} else {
			s.SendJSON(takeover.KindConn, session, file)
		}
	}, func() { _ = s.sync(moving, cutoverWait) }) // it is only for pacing
	a.board.Export(s.sendBans)
	time.Sleep(grpcGrace)
	a.closeDoors(ctx)

	if peers := a.world.peers.Load(); peers != nil { // they hang up as they learn of the successor
		pollFor(ctx, relayWait, func() bool { return peers.Stats().Open == 0 })
	}
	if !pollFor(ctx, handoverWait, a.engine.Quiet) {
		a.log.Warn("stopping before every lease was settled")
	}
	stopTelling()
	background.Wait()
}

// bequeath ends a stop that has a successor, with the usage that the ledger has not acknowledged.
func (a *Agent) bequeath(ctx context.Context, s *successor) {
	defer s.Close()
	var err error
	pace := func() {
		if err == nil {
			err = s.sync(ctx, syncWait)
		}
	}
	if a.config.NATS.Given() && !a.engine.Flushed() {
		a.engine.TrackChanges(true) // as the successor may repeat these reports
		a.engine.JournalAll(a.world.now(), func(entries []wire.JournalEntry) {
			for _, entry := range entries {
				entry.Orphan = true
				if entry.Totals != entry.Acked {
					s.Send(takeover.KindEntry, entry.Append(nil))
				}
			}
			pace()
		})
	}
	a.usageRecords().All(func(records [][]byte) {
		for _, record := range records {
			s.Send(takeover.KindRecord, record)
		}
		pace()
	})
	s.Send(takeover.KindDone, nil)
	if err != nil {
		a.log.Warn("the new agent has not taken the usage that is left to report", "kept_in_journal", a.journal != nil, "error", err)
	}
}
