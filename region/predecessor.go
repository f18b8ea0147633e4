package region

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/quotasync/quotasync/region/cluster/takeover"
	"github.com/quotasync/quotasync/region/core/engine"
	"github.com/quotasync/quotasync/region/door/socket"
	"github.com/quotasync/quotasync/sync/wire"
)

var errAbandoned = errors.New("this agent was told to stop first")

// A predecessor is the running agent, as the one that takes over from it sees it. successor.go is the other side.
type predecessor struct {
	link  *takeover.Link
	offer takeover.Offer
	// files are the descriptors that no step of the start has taken yet.
	files map[takeover.File]*os.File
	// sharesState means that the journal is the predecessor's to write until it has ended.
	sharesState bool
	// Each is closed in turn: committed once this agent is to serve, and ended, after err is set, once the link has.
	committed, gossipFree, ended chan struct{}
	err                          error
	// pool is written before committed is closed.
	pool takeover.Pool

	// The rest belongs to the goroutine that receives.
	buckets *engine.Inheritance
	orphans []wire.JournalEntry
	records [][]byte
	done    bool
}

// take returns a descriptor for the caller to close, or nil. There need be no predecessor.
func (p *predecessor) take(name takeover.File) *os.File {
	if p == nil {
		return nil
	}
	defer delete(p.files, name)
	return p.files[name]
}

func (p *predecessor) closeFiles() {
	for name := range p.files {
		p.take(name).Close()
	}
}

func (p *predecessor) hasEnded() bool { return isClosed(p.ended) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// meetPredecessor asks the running agent for its descriptors, if there is one and this agent is to take over.
func (a *Agent) meetPredecessor(context.Context) error {
	if !a.config.TakeOver {
		return nil
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: a.config.Socket + controlSuffix})
	switch {
	case err == nil:
		err = a.greet(conn)
	case errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("a take-over needs the same user as the running agent: %w", err)
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.EINVAL):
	case a.config.ActivatedSocket == nil && answers(a.config.Socket):
		err = errors.New("the running agent does not offer that, as older releases do not; stop it, and then start this one")
	default:
		a.log.Info("no agent to take over from", "socket", a.config.Socket)
		return nil
	}
	return a.takeOverError(err)
}

func answers(path string) bool {
	probe, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		probe.Close()
	}
	return err == nil
}

func (a *Agent) takeOverError(err error) error {
	switch {
	case err == nil:
		return nil
	case isClosed(a.config.Abandon):
		err = errAbandoned
	}
	return fmt.Errorf("take over %q: %w", a.config.Socket, err)
}

// greet waits its turn, as the running agent deals with one take-over at a time.
func (a *Agent) greet(conn *net.UnixConn) error {
	link, err := takeover.Open(conn)
	if err != nil {
		return err
	}
	p := &predecessor{
		link: link, files: map[takeover.File]*os.File{}, buckets: a.engine.Inherit(),
		committed: make(chan struct{}), gossipFree: make(chan struct{}), ended: make(chan struct{}),
	}
	a.predecessor = p
	a.engine.TrackChanges(false)      // the journal begins with the whole table, and would otherwise get it all twice
	a.uplink.SetLeader(wire.Leader{}) // or the region would warn of an agent outside its pool
	a.loops.Go(func() {
		select {
		case <-a.config.Abandon:
			link.Send(takeover.KindCancel, nil) // hanging up might cross the commit, and leave nobody serving
			if !pollFor(context.Background(), syncWait, func() bool { return isClosed(p.committed) || p.hasEnded() }) {
				link.Close()
			}
		case <-p.committed:
		case <-p.ended:
		}
	})
	link.SetPatience(2 * readyWait)
	link.SendJSON(takeover.KindHello, takeover.Hello{Version: takeover.Version, Boot: a.self.Boot})
	frame, err := link.Receive()
	if err != nil {
		close(p.ended)
		return fmt.Errorf("the running agent did not answer: %w", err)
	}
	if err = frame.JSON(&p.offer); len(frame.Files) != len(p.offer.Files) {
		takeover.CloseAll(frame.Files)
		err = errors.Join(err, errors.New("the running agent's offer does not match its descriptors"))
	} else {
		for i, name := range p.offer.Files {
			p.files[name] = frame.Files[i]
		}
	}
	a.routes.predecessor.Store(&route{link, p.offer.Boot})
	go a.hearPredecessor(p)
	if err != nil {
		return err
	}
	return a.checkOffer(&p.offer)
}

func (a *Agent) checkOffer(offer *takeover.Offer) error {
	switch c := &a.config; {
	case offer.Refusal != "":
		return fmt.Errorf("the running agent refuses, because %s", offer.Refusal)
	case !slices.Contains(offer.Files, takeover.Socket) || !slices.Contains(offer.Files, takeover.Control):
		return errors.New("the running agent's offer lacks its sockets")
	case offer.Region != c.Region:
		return fmt.Errorf("the running agent has the region %q and this one %q; changing that takes a restart", offer.Region, c.Region)
	case offer.Prefix != "" && offer.Prefix != c.Prefix:
		return fmt.Errorf("the running agent has the prefix %q and this one %q; changing that takes a restart", offer.Prefix, c.Prefix)
	case offer.GossipPort != 0 && offer.Name != c.Name:
		return fmt.Errorf("the running agent has the name %q and this one %q; give both the same --name", offer.Name, c.Name)
	case offer.GossipPort != 0 && !c.gossips():
		return errors.New("the running agent is in a gossip pool and this one is not; leaving it takes a restart")
	}
	return nil
}

// takeOver has the buckets copied, and returns once this agent is the one that serves.
func (a *Agent) takeOver(context.Context) (err error) {
	p := a.predecessor
	if p == nil {
		return nil
	}
	p.closeFiles()
	switch {
	case isClosed(a.config.Abandon):
		err = errAbandoned
	case p.offer.HasRules && a.rules.Load() == nil:
		err = errors.New("the running agent has rules and this one has none; give it --rules, or try again once the ledger or the xDS server answers")
	case p.offer.HasPlans && a.catalog != nil && !a.hasPlans() && !a.stats().Heard:
		err = errors.New("the running agent has plans or overrides that this one cannot get; try again once the ledger answers")
	default:
		err = a.socket.SetAccess(a.config.Socket, a.config.SocketAccess)
	}
	if err != nil {
		return a.takeOverError(err)
	}
	p.link.SetPatience(copyWait)
	p.link.Send(takeover.KindReady, nil)
	select {
	case <-p.committed:
	case <-p.ended:
	}
	if !isClosed(p.committed) {
		return a.takeOverError(fmt.Errorf("the running agent broke it off; its log says why: %w", p.err))
	}
	a.leadBy(nil)
	a.socket.Own(a.config.Socket)
	if a.control != nil {
		a.control.Own(a.config.Socket + controlSuffix)
	}
	return nil
}

func (a *Agent) hasPlans() bool {
	if a.catalog == nil {
		return false
	}
	held := a.catalog.Status()
	return held.Assignments+held.Overrides > 0
}

func (a *Agent) hearPredecessor(p *predecessor) {
	defer close(p.ended)
	defer p.link.Close()
	for p.err == nil && !p.done {
		var frame takeover.Frame
		frame, p.err = p.link.Receive()
		if p.err == nil {
			p.err = a.inherit(p, frame)
			takeover.CloseAll(frame.Files)
		}
	}
	p.buckets.End(a.world.now())
}

// inherit applies one of the predecessor's messages.
func (a *Agent) inherit(p *predecessor, frame takeover.Frame) (err error) {
	now := a.world.now()
	switch frame.Kind {
	case takeover.KindEntry:
		var entry wire.JournalEntry
		if err = entry.Decode(frame.Body); err == nil && entry.Orphan {
			p.orphans = append(p.orphans, entry)
		} else if err == nil {
			p.buckets.Take(now, &entry)
		}
	case takeover.KindHold:
		var hold takeover.Hold
		if hold, err = takeover.DecodeHold(frame.Body); err == nil {
			p.buckets.Hold(now, hold.Key, hold.Policy, hold.Reserved, hold.Spent)
		}
	case takeover.KindPeer:
		from, message, err := takeover.DecodePeer(frame.Body)
		if err == nil && from != 0 {
			a.engine.HearPeer(now, -from, message)
		}
		return err
	case takeover.KindBans:
		return a.board.Import(a.ledgerNow(), frame.Body)
	case takeover.KindPool:
		if err = frame.JSON(&p.pool); err == nil && a.config.gossips() {
			a.setPeers(p.pool.Members)
		}
	case takeover.KindConn:
		return a.adopt(frame)
	case takeover.KindRecord:
		p.records = append(p.records, frame.Body)
	case takeover.KindSync:
		p.link.Send(takeover.KindSync, nil)
	case takeover.KindCommit:
		p.link.SetPatience(copyWait)
		p.buckets.Commit(now)
		closeOnce(p.committed)
	case takeover.KindGossipFree:
		closeOnce(p.gossipFree)
	case takeover.KindDone:
		p.done = true
	}
	return err
}

// closeOnce is for a channel that one goroutine closes.
func closeOnce(c chan struct{}) {
	if !isClosed(c) {
		close(c)
	}
}

func (a *Agent) adopt(frame takeover.Frame) error {
	var session socket.Session
	if err := frame.JSON(&session); err != nil {
		return err
	}
	for _, file := range frame.Files {
		if conn, err := net.FileConn(file); err != nil {
			a.log.Warn("a connection was lost in the take-over", "error", err)
		} else if a.tls.covers(conn.LocalAddr()) {
			conn.Close() // it was made before the port had TLS
		} else {
			a.doors.Adopt(conn, session)
		}
	}
	return nil
}

// finishTakeOver waits for the predecessor to end, and takes on the usage that it could not report.
func (a *Agent) finishTakeOver(p *predecessor) {
	<-p.ended
	if !p.done {
		a.log.Warn("the agent that was taken over did not finish; usage that it had not reported is lost, unless its journal has it", "error", p.err)
	}
	if !p.done && p.sharesState {
		entries, err := a.journal.Read()
		if err != nil {
			a.log.Error("cannot read the journal of the agent that was taken over", "error", err)
		}
		p.orphans, p.records = append(entries, p.orphans...), append(p.records, a.journal.TakeRecords()...)
	}
	a.engine.TrackChanges(a.journal != nil)
	ended, wait := p.buckets.Adopt(a.world.now(), p.orphans)
	time.AfterFunc(wait.Duration(), ended)
	a.restoreUsage(p.records)
	p.orphans, p.records = nil, nil
	a.log.Info("take-over complete")
}
